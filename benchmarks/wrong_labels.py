"""`bilevel` beside `supervised`, each at its defaults, on a subset with wrong labels.

python benchmarks/wrong_labels.py TRAIN TEST [--per-class 200] [--epochs 60] [--set NAME=VALUE ...]
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import pace

from ssl_trainers import train
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--per-class", type=int, default=200)
parser.add_argument("--epochs", type=float, default=60)
parser.add_argument("--noise", type=float, default=0.4)
parser.add_argument("--methods", nargs="+", default=["supervised", "bilevel"])
parser.add_argument("--set", nargs="+", default=[], help="further settings of both")
parser.add_argument("--out", help="keep the runs here")
args = parser.parse_args()

settings = {"labels_per_class": args.per_class, "epochs": args.epochs, "label_noise": args.noise}
settings |= dict(entry.split("=") for entry in args.set)
with tempfile.TemporaryDirectory() as scratch, quietly():
    for method in args.methods:
        run = Path(args.out or scratch, method)
        results = train(method, args.train, run, val_data=args.test, monitor_images=0, **settings)
        lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        curve = [round(line[tag], 2) for line in lines if (tag := "validation/accuracy") in line]
        print(
            f"{method}: clean accuracy {results['validation']['accuracy']:.3f}, "
            f"given labels {results['accuracy/given_labels']:.3f}, "
            f"wrong labels memorised {results['accuracy/memorised']:.3f}, "
            f"top tenth of suspects wrong {results.get('suspect_precision')}, "
            f"{1000 * pace(run, 10).step_seconds:.0f} ms a step; on the way {curve}",
            flush=True,
        )
