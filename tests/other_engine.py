"""One process on JAX runs many commands, since starting takes longer than a tiny run does."""

import json
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, redirect_stdout

from ssl_trainers.cli.main import main


@contextmanager
def serving(root):
    """Yield a stand-in for `subprocess.run` of `python -m ssl_trainers`."""
    with (
        tempfile.NamedTemporaryFile("a") as log,
        open(log.name) as printed,
        subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):

        def run(command, **_):
            print(json.dumps(command[3:]), file=process.stdin, flush=True)
            status = int(process.stdout.readline() or 1)
            return subprocess.CompletedProcess(command, status, stderr=printed.read())

        yield run


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            with redirect_stdout(sys.stderr):
                status = main(json.loads(line))
        except Exception:  # One method's failure must not fail the others.
            traceback.print_exc()
            status = 1
        print(status, flush=True)
