"""Accuracy, balanced accuracy and macro-F1, and how far each can be trusted.

Intervals are 95%. They cover the choice of test images or groups and, with repeats, the seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ssl_trainers.metrics.intervals import Jackknife, kish_size, missed_share

MEASURES = ("accuracy", "balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class Verdicts:
    """A row for each time that an example was tested."""

    labels: np.ndarray
    predictions: np.ndarray
    units: np.ndarray  # numbers of what was sampled independently: images, or their groups
    repeats: np.ndarray  # from 0
    is_cross_validated: bool = False

    @classmethod
    def of(cls, labels: np.ndarray, predictions: np.ndarray) -> "Verdicts":
        return cls(labels, predictions, np.arange(len(labels)), np.zeros(len(labels), int))

    @property
    def hits(self) -> np.ndarray:
        return self.labels == self.predictions

    @cached_property
    def count(self) -> int:
        """Of the examples in one repeat."""
        return int(np.sum(self.repeats == 0))

    @cached_property
    def by_repeat(self) -> dict[str, np.ndarray]:
        return {measure: figure.by_repeat for measure, figure in self._figures.items()}

    def mean(self, measure: str) -> float:
        return self._figures[measure].value

    def interval(self, measure: str) -> list[float]:
        return self._figures[measure].interval()

    def gain_over(self, other: "Verdicts", measure: str) -> tuple[float, list[float]]:
        """The difference on the same examples, and its interval."""
        return self._figures[measure].gain_over(other._figures[measure])

    @cached_property
    def _figures(self) -> dict[str, Jackknife]:
        """A class counts where it occurs: as a label, or for F1 as a label or a prediction."""
        labels, hits, units, repeats = self.labels, self.hits, self.units, self.repeats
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
    """The mean over classes of the share of hits, by repeat, and its change without each unit."""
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


def overall_scores(verdicts: Verdicts) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    for measure in MEASURES:
        scores |= {
            measure: verdicts.mean(measure),
            f"{measure}_interval": verdicts.interval(measure),
        }
        if verdicts.repeats.any():
            scores[f"{measure}_by_repeat"] = verdicts.by_repeat[measure].tolist()
    return scores


def classification_scores(verdicts: Verdicts, classes: Sequence[str]) -> dict[str, Any]:
    labels, hits = verdicts.labels, verdicts.hits
    right, totals = (np.bincount(labels, weights, len(classes)) for weights in (hits, None))
    return overall_scores(verdicts) | {
        "per_class_accuracy": {classes[n]: float(right[n] / totals[n]) for n in np.unique(labels)},
        "untested_classes": [name for n, name in enumerate(classes) if not totals[n]],
    }
