"""How much a few minutes of pretraining, with default settings, add to a linear probe.

python benchmarks/transfer_gain.py TRAIN TEST --method rotation --steps 4000
python benchmarks/transfer_gain.py TRAIN TEST --method barlow simsiam moco swav ijepa --minutes 5
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import pace, run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--method", nargs="+", default=["rotation"], help="one or several")
parser.add_argument("--steps", default=4000)
parser.add_argument("--minutes", help="for each method, in place of --steps")
parser.add_argument("--autoencoder-steps", default=1200, help="before spot-artifacts")
parser.add_argument("--out", help="keep the runs and the results here, in a folder per method")
args = parser.parse_args()


def measure(method: str, out: Path) -> str:
    """Train and probe, and return the method's row of the table."""
    run, data = out / "pretrain", ["--data", args.train]
    flags = ["--minutes", args.minutes] if args.minutes else ["--steps", args.steps]
    if method == "spot-artifacts":  # as in experiments/spot_artifacts_quick.py
        small = ["--width", 0.25, "--steps", args.autoencoder_steps]
        first = run_command("train", "autoencoder", *data, "--out", out / "autoencoder", *small)
        print(f"autoencoder: {first.seconds:.0f} s in all")
        flags += ["--init", out / "autoencoder"]
    training = run_command("train", method, *data, "--out", run, *flags)
    probing = run_command("transfer", run, *data, "--val-data", args.test, "--out", out / "linear")
    print(f"train: {training.seconds:.0f} s in all, peak {training.peak_gb:.2f} GB,", pace(run, 10))
    print(f"transfer: {probing.seconds:.0f} s, peak {probing.peak_gb:.2f} GB")
    trained, probed = (json.loads((f / "results.json").read_text()) for f in (run, out / "linear"))
    figures = "{accuracy:.3f} | {baseline_accuracy:.3f} | {gain:.3f}".format(**probed)
    interval = "{:.3f} to {:.3f}".format(*probed["gain_interval"])
    return f"| `{method}` | {trained['step']:,} | {training.seconds:.0f} | {figures} ({interval}) |"


with tempfile.TemporaryDirectory() as scratch:
    rows = [measure(method, Path(args.out or scratch, method)) for method in args.method]
print("| Method | Steps | Seconds in all | Accuracy | Random start | Gain |")
print("|---" * 6 + "|", *rows, sep="\n")
