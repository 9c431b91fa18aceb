"""Crops of one photograph stand for the images of one patient, and leak across plain folds.

python benchmarks/planted_leak.py RUN TRAIN VAL

Crops of VAL's photographs, which no fold has seen, tell what the accuracy really is.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers import transfer
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.utils.console import quietly

SIDE, CROP, CROPS = 80, 64, 6
CORNERS = list(np.ndindex(SIDE - CROP + 1, SIDE - CROP + 1))
parser = argparse.ArgumentParser(description=__doc__)
for name in ("run", "train", "val"):
    parser.add_argument(name)
args = parser.parse_args()
random = np.random.default_rng(0)


def write_study(source: str, folder: Path) -> Path:
    photographs, rows = open_images(source, (SIDE, SIDE)), [("path", "label", "patient")]
    folder.mkdir()
    for number, pixels in enumerate(photographs.take(np.arange(len(photographs)))):
        label = photographs.classes[photographs.labels[number]]
        for top, left in random.choice(CORNERS, CROPS, replace=False):  # copies get a warning
            rows.append((f"{len(rows)}.png", label, f"{folder.name}-{number}"))
            Image.fromarray(pixels[top : top + CROP, left : left + CROP]).save(folder / rows[-1][0])
    with (manifest := folder / "study.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return manifest


with tempfile.TemporaryDirectory() as scratch, quietly():
    study, unseen = (
        write_study(vars(args)[name], Path(scratch, name)) for name in ("train", "val")
    )
    for title, settings in {
        "plain folds": {},
        "grouped folds": {"group_by": "patient"},
        "other patients": {"group_by": "patient", "val_data": unseen},
    }.items():
        results = transfer(args.run, study, out=Path(scratch, "out"), **settings)
        low, high = results["accuracy_interval"]
        print(f"{title}: {results['accuracy']:.3f} ({low:.3f} to {high:.3f})", flush=True)
