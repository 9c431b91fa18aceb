"""`fit` beside DINOv2-small with scikit-learn's logistic regression, on the same labels.

python benchmarks/few_labels.py POOL TEST [--labels 5 20] [--classes A B [--foreign]] [--tail 20]

POOL has a folder for each class. Each draw keeps a few of its labels, and hides the others. The
peer is the first row of `fit`'s own table. The first fit is timed without TEST, from an empty cache
if SSL_TRAINERS_CACHE names one; the others find its features and its pretraining in the cache.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
from measuring import run_command

from ssl_trainers import fit
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", type=Path)
parser.add_argument("test", type=Path)
parser.add_argument("--labels", type=int, nargs="+", default=[5, 20], help="per class")
parser.add_argument("--draws", type=int, default=5)
parser.add_argument("--minutes", type=float, default=5)
parser.add_argument("--classes", nargs="+", help="keep only these")
parser.add_argument("--foreign", action="store_true", help="the others stay, without labels")
parser.add_argument("--tail", type=float, default=1, help="the pool's first class over its last")
parser.add_argument("--out", help="keep the last model here")
args = parser.parse_args()


def write_manifest(file: Path, source: Path, tail: float = 1, foreign: bool = False) -> Path:
    folders = sorted(source.resolve().iterdir())
    with file.open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["path", "label"])
        for folder, share in zip(folders, np.geomspace(1, 1 / tail, len(folders)), strict=True):
            label = folder.name if folder.name in (args.classes or [folder.name]) else ""
            if label or foreign:
                images = sorted(folder.iterdir())
                rows.writerows([path, label] for path in images[: round(share * len(images))])
    return file


with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or Path(scratch, "model"))
    pool = write_manifest(Path(scratch, "pool.csv"), args.pool, args.tail, args.foreign)
    test = write_manifest(Path(scratch, "test.csv"), args.test)
    for title, count in (("first fit", args.labels[0]), ("with more labels", args.labels[0] + 1)):
        flags = "--out", out, "--minutes", args.minutes, "--labels-per-class", count
        cost = run_command("fit", "--data", pool, *flags, quiet=True)
        size = json.loads((out / "results.json").read_text())["pool_images"]
        print(f"{title}: {cost.seconds:.0f} s, {cost.peak_gb:.2f} GB, a pool of {size}", flush=True)
    for count in args.labels:
        given = {"val_data": test, "minutes": args.minutes, "labels_per_class": count}
        with quietly():
            draws = [fit(pool, out, seed=seed, **given) for seed in range(args.draws)]
        print(f"{count} labels per class:")
        for steps in zip(*(results["ingredients"] for results in draws), strict=True):
            accuracies = [step["validation_accuracy"] for step in steps]
            print(f"  {np.mean(accuracies):.3f}  {steps[0]['ingredient']}")
        sureness = np.mean([one["validation"]["mean_probability"] for one in draws])
        print(f"  {sureness:.3f}  is the mean probability of the predicted class")
        intervals = [(one["accuracy_interval"], one["validation"]["accuracy"]) for one in draws]
        held = [ends[0] <= accuracy <= ends[1] for ends, accuracy in intervals if ends]
        print(f"  the printed interval held it in {sum(held)} of {len(held)}", flush=True)
