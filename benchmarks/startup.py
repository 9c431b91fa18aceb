"""How long the user waits: for --help, for the first step of a second run, and for the demo.

python benchmarks/startup.py TRAIN
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import command_line, run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
args = parser.parse_args()

for command in ([], ["train", "lci"], ["transfer"]):
    seconds = [run_command(*command, "--help", quiet=True).seconds for _ in range(5)]
    print(f"{' '.join([*command, '--help'])}: {statistics.median(seconds):.2f} s")

with tempfile.TemporaryDirectory() as scratch:
    data = ["--data", args.train]
    run_command("train", "rotation", *data, "--out", Path(scratch, "first"), "--steps", 1)
    for method in ("rotation", "lci"):
        start, run = time.perf_counter(), Path(scratch, method)
        with subprocess.Popen(command_line("train", method, *data, "--out", run)) as process:
            log = run / "metrics.jsonl"
            while process.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.05)
            print(f"first step of {method}: {time.perf_counter() - start:.1f} s")
            process.terminate()
    print(f"demo: {run_command('demo', '--out', Path(scratch, 'demo')).seconds:.0f} s")
