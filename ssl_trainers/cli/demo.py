"""`ssl-trainers demo` pretrains and transfers on the bundled sample."""

import shlex
import sys
from pathlib import Path

from ssl_trainers.api.demo import DEFAULT_OUT, demo
from ssl_trainers.cli.parser import Parser
from ssl_trainers.cli.transfer import print_comparison


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add("--out", "DIR", f"the folder for the runs (default: {DEFAULT_OUT})", main=True)
    out = parser.given(arguments).get("out", DEFAULT_OUT)
    print_comparison(demo(out))
    # `make demo` runs in an environment that is not on the PATH.
    tensorboard = Path(sys.executable).with_name("tensorboard")
    program = str(tensorboard) if tensorboard.exists() else "tensorboard"
    print(f"To see the losses and montages: {shlex.join([program, '--logdir', out])}")
