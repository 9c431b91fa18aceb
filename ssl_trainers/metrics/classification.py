"""Accuracy, balanced accuracy and macro-F1 come with intervals that hold for few examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from ssl_trainers.metrics.intervals import Jackknife, kish_size, missed_share
from ssl_trainers.metrics.scores import Scores

MEASURES = ("accuracy", "balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """The targets and the predictions are numbers of classes."""

    further_gains: ClassVar[Mapping[str, str]] = {"balanced_gain": "balanced_accuracy"}

    @cached_property
    def estimates(self) -> dict[str, Jackknife]:
        """A class counts where it occurs: as a label, or for F1 as a label or a prediction."""
        labels, units, repeats = self.targets, self.units, self.repeats
        hits = labels == self.predictions
        first = repeats == 0

        def sizes(weights: np.ndarray) -> tuple[float, float]:
            return kish_size(weights), kish_size(np.bincount(units[first], weights))

        plain = sizes(np.ones(self.count))
        _, label, counts = np.unique(labels[first], return_inverse=True, return_counts=True)
        balanced = *sizes(1 / counts[label]), missed_share(counts.min()) / len(counts)
        either = np.concatenate([labels, self.predictions])
        f1 = _class_means(either, *(np.tile(column, 2) for column in (hits, units, repeats)))
        figure = partial(Jackknife, is_cross_validated=self.is_cross_validated)
        figures = (
            figure(*_class_means(np.zeros_like(labels), hits, units, repeats), *plain),
            figure(*_class_means(labels, hits, units, repeats), *balanced),
            figure(*f1, *balanced, is_biased=True),
        )
        return dict(zip(MEASURES, figures, strict=True))


def _class_means(
    classes: np.ndarray, hits: np.ndarray, units: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean recall over classes for each repeat, and its change without each unit."""
    by_repeat, changes = np.empty(repeats.max() + 1), np.zeros(units.max() + 1)
    for repeat in range(len(by_repeat)):
        rows = repeats == repeat
        found, unit = hits[rows], units[rows].astype(np.int64)
        _, label, totals = np.unique(classes[rows], return_inverse=True, return_counts=True)
        right = np.bincount(label, found)
        shares = right / totals
        by_repeat[repeat] = mean = shares.mean()
        # Leaving out a unit changes only the classes that it holds, and may remove some.
        cells, cell = np.unique(unit * len(totals) + label, return_inverse=True)
        owner, held = np.divmod(cells, len(totals))
        left = totals[held] - np.bincount(cell)
        moved = (right[held] - np.bincount(cell, found)) / left.clip(1) - shares[held]
        removed = np.bincount(owner, left == 0, len(changes))
        total = np.bincount(owner, moved, len(changes)) + removed * mean
        changes += total / (len(totals) - removed).clip(1)
    return by_repeat, changes / len(by_repeat)


def classification_scores(scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
    """Return the summary, with the accuracy of each of the named `classes`."""
    labels, hits = scores.targets, scores.targets == scores.predictions
    right, totals = (np.bincount(labels, weights, len(classes)) for weights in (hits, None))
    return scores.summary() | {
        "per_class_accuracy": {classes[n]: float(right[n] / totals[n]) for n in np.unique(labels)},
        "untested_classes": [name for n, name in enumerate(classes) if not totals[n]],
    }
