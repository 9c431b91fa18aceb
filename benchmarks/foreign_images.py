"""`wsci` on a set of which 30% are foreign images with random labels, with and without weights.

python benchmarks/foreign_images.py TRAIN TEST FOREIGN [--set NAME=VALUE ...]

Each foreign photograph is used once, and their number decides how much of TRAIN is drawn.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from ssl_trainers import train
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
for name in ("train", "test", "foreign"):
    parser.add_argument(name, nargs="+" if name == "foreign" else None)
parser.add_argument("--share", type=float, default=0.3)
parser.add_argument("--set", nargs="+", default=[], help="further settings of both")
parser.add_argument("--out", help="keep the data and the runs here")
args = parser.parse_args()


def write_mixture(folder: Path) -> None:
    random, own = np.random.default_rng(0), list_source(args.train)
    foreign = [
        (listing, row)
        for listing in map(list_source, args.foreign)
        for row in range(len(listing.names))
    ]
    count = min(len(own.names), round(len(foreign) * (1 - args.share) / args.share))
    rows = random.permutation(len(own.names))[:count]
    files = {f"{own.classes[row]}/own-{row}.jpg": own.read(row) for row in rows}
    for number in random.permutation(len(foreign))[: round(count * args.share / (1 - args.share))]:
        listing, row = foreign[number]
        files[f"{random.choice(own.classes)}/foreign-{number}.jpg"] = listing.read(row)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    print(f"{count} images of their class, and {len(files) - count} foreign ones")


with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    write_mixture(out / "mixed")
    for weighting in (True, False):
        run, settings = out / f"weighting-{weighting}", dict(entry.split("=") for entry in args.set)
        results = train(
            "wsci", out / "mixed", run, val_data=args.test, weighting=weighting, **settings
        )
        with (run / "outliers.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        is_own = np.array(["/own-" in row["path"] for row in rows])
        weights = np.array([float(row["weight"]) for row in rows])
        print(
            f"--weighting {weighting}: accuracy {results['validation']['accuracy']:.3f}, AUC "
            f"{roc_auc_score(is_own, weights):.3f}, mean weight {weights[is_own].mean():.2f} "
            f"of own and {weights[~is_own].mean():.2f} of foreign images",
            flush=True,
        )
