"""How much a few minutes of pretraining, with default settings, add to a linear probe.

python benchmarks/transfer_gain.py TRAIN TEST --method rotation --minutes 5
"""

import argparse
import tempfile
from pathlib import Path

from measuring import pace, run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--method", default="rotation")
parser.add_argument("--minutes", default=5)
parser.add_argument("--out", help="keep the run and the results here")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or scratch)
    run, data = out / "pretrain", ["--data", args.train]
    training = run_command("train", args.method, *data, "--out", run, "--minutes", args.minutes)
    probing = run_command("transfer", run, *data, "--val-data", args.test, "--out", out / "linear")
    print(f"train: {training.seconds:.0f} s in all, peak {training.peak_gb:.2f} GB,", pace(run, 10))
    print(f"transfer: {probing.seconds:.0f} s, peak {probing.peak_gb:.2f} GB")
