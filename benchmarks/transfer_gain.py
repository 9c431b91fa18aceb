"""How much a few minutes of pretraining, with default settings, add to a linear probe.

python benchmarks/transfer_gain.py TRAIN TEST --method rotation --steps 4000
python benchmarks/transfer_gain.py TRAIN TEST --method spot-artifacts --minutes 4
"""

import argparse
import tempfile
from pathlib import Path

from measuring import pace, run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--method", default="rotation")
parser.add_argument("--steps", default=4000)
parser.add_argument("--minutes", help="in place of --steps")
parser.add_argument("--autoencoder-steps", default=1200, help="before spot-artifacts")
parser.add_argument("--out", help="keep the run and the results here")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or scratch)
    run, data = out / "pretrain", ["--data", args.train]
    flags = [
        "--out",
        run,
        *(["--minutes", args.minutes] if args.minutes else ["--steps", args.steps]),
    ]
    if args.method == "spot-artifacts":  # as in experiments/spot_artifacts_quick.py
        small = ["--width", 0.25, "--steps", args.autoencoder_steps]
        first = run_command("train", "autoencoder", *data, "--out", out / "autoencoder", *small)
        print(f"autoencoder: {first.seconds:.0f} s in all")
        flags += ["--init", out / "autoencoder"]
    training = run_command("train", args.method, *data, *flags)
    probing = run_command("transfer", run, *data, "--val-data", args.test, "--out", out / "linear")
    print(f"train: {training.seconds:.0f} s in all, peak {training.peak_gb:.2f} GB,", pace(run, 10))
    print(f"transfer: {probing.seconds:.0f} s, peak {probing.peak_gb:.2f} GB")
