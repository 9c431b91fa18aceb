"""These evaluators serve training sets in which some labels are wrong."""

import math
from typing import Any

import numpy as np

from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.training.monitors import Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.noise import true_labels
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.classification import predict_all
from ssl_trainers.utils.figures import picture_grid, shortened
from ssl_trainers.utils.tables import write_csv

_MONITORED = 512  # training images
_ROWS, _COLUMNS, _LONGEST_NAME = 4, 8, 14


class Memorisation(Evaluator):
    """This evaluator logs how far a classifier has learned its training labels, right or wrong."""

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        images = random_subset(self.training.images, _MONITORED)
        predicted = predict_all(run, images).argmax(axis=1)
        given, truth = images.labels, true_labels(images)
        hits = {"accuracy/given_labels": predicted == given}
        if truth is not None:
            hits["accuracy/true_labels"] = predicted == truth
            hits["accuracy/memorised"] = (predicted == given)[given != truth]
        return Observation({tag: float(np.mean(v)) for tag, v in hits.items() if len(v)})


class Suspects(Evaluator):
    """This evaluator lists the training examples of a finished run, the most doubtful first."""

    file_stem = "suspects"

    def examine(self, run: LoadedRun, images: ImageSet) -> tuple[np.ndarray, np.ndarray, Arrays]:
        """Return the class probabilities, the trust in each example, and the list's columns."""
        p = predict_all(run, images)
        trust = p[np.arange(len(p)), images.labels]
        return p, trust, {"label_probability": trust, "predicted_probability": p.max(axis=1)}

    def finish(self, run: LoadedRun) -> dict[str, Any]:
        p, trust, figures = self.examine(run, self.training.images)
        order = np.argsort(trust, kind="stable")
        images = self.training.images.subset(order)
        path = self.training.folder.path / self.file_stem
        labels = {"label": images.labels, "predicted": p.argmax(axis=1)[order]}
        results: dict[str, Any] = {"suspects": f"{self.file_stem}.csv"}
        if (truth := true_labels(images)) is not None:
            labels["true_label"] = truth
            first_tenth = (truth != images.labels)[: math.ceil(len(truth) / 10)]
            results["suspect_precision"] = float(first_tenth.mean())
        names = {title: [images.classes[n] for n in numbers] for title, numbers in labels.items()}
        rounded = {k: [float(f"{v:.5g}") for v in values[order]] for k, values in figures.items()}
        write_csv(path.with_suffix(".csv"), {"path": images.paths, **names, **rounded})

        pixels = images.pictures(np.arange(min(len(images), _ROWS * _COLUMNS)))
        cells = [
            (picture, "\n→ ".join(shortened(name, _LONGEST_NAME) for name in pair), "black")
            for picture, *pair in zip(pixels, names["label"], names["predicted"], strict=False)
        ]
        rows = [cells[start : start + _COLUMNS] for start in range(0, len(cells), _COLUMNS)]
        picture_grid(path.with_suffix(".png"), "the label → what the network sees", rows)
        return results
