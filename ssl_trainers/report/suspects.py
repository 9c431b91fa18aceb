"""Doubtful examples as a table and a picture."""

from pathlib import Path

import numpy as np

from ssl_trainers.datasets.labels.noise import true_labels
from ssl_trainers.evaluation.suspects import Suspects
from ssl_trainers.utils.figures import picture_grid, shortened
from ssl_trainers.utils.tables import write_csv

_ROWS, _COLUMNS, _LONGEST_NAME = 4, 8, 14


def write_suspects(folder: Path, suspects: Suspects) -> None:
    images = suspects.images
    labels = {"label": images.labels, "predicted": suspects.predicted}
    if (truth := true_labels(images)) is not None:
        labels["true_label"] = truth
    names = {title: [images.classes[n] for n in numbers] for title, numbers in labels.items()}
    figures = {k: [float(f"{v:.5g}") for v in values] for k, values in suspects.figures.items()}
    write_csv(folder / f"{suspects.kind}.csv", {"path": images.paths, **names, **figures})

    pixels = images.pictures(np.arange(min(len(images), _ROWS * _COLUMNS)))
    cells = [
        (picture, f"{shortened(given, _LONGEST_NAME)}\n→ {shortened(seen, _LONGEST_NAME)}", "black")
        for picture, given, seen in zip(pixels, names["label"], names["predicted"], strict=False)
    ]
    rows = [cells[start : start + _COLUMNS] for start in range(0, len(cells), _COLUMNS)]
    picture_grid(folder / f"{suspects.kind}.png", "the label → what the network sees", rows)
