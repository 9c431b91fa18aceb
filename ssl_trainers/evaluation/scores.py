"""Accuracy, balanced accuracy and macro-F1, and how far each can be trusted.

Intervals are 95%. They cover the choice of test images or groups and, with repeats, the seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

MEASURES = ("accuracy", "balanced_accuracy", "macro_f1")
_Z = 1.959963984540054
_RESAMPLES, _FEWEST_RESAMPLES, _RESAMPLED_ROWS = 1000, 100, 10_000_000


@dataclass(frozen=True)
class Verdicts:
    """A row for each time that an example was tested."""

    labels: np.ndarray
    predictions: np.ndarray
    units: np.ndarray  # numbers of what was sampled independently: images, or their groups
    repeats: np.ndarray  # from 0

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
    def is_grouped(self) -> bool:
        return len(np.unique(self.units[self.repeats == 0])) < self.count

    @cached_property
    def by_repeat(self) -> dict[str, np.ndarray]:
        return dict(zip(MEASURES, self._measures(np.ones(len(self.labels))), strict=True))

    @cached_property
    def resampled(self) -> dict[str, np.ndarray]:
        """Bootstrap draws of the units; the same draws for the same units, so that they pair."""
        random, units = np.random.default_rng(0), self.units.max() + 1
        count = np.clip(_RESAMPLED_ROWS // len(self.labels), _FEWEST_RESAMPLES, _RESAMPLES)
        draws = (
            np.bincount(random.integers(units, size=units), minlength=units) for _ in range(count)
        )
        found = np.array([self._measures(draw[self.units]).mean(axis=1) for draw in draws])
        return dict(zip(MEASURES, found.T, strict=True))

    def mean(self, measure: str) -> float:
        return float(self.by_repeat[measure].mean())

    def interval(self, measure: str) -> list[float]:
        """Wilson's, at the number of independent examples that would vary as much."""
        mean, count = self.mean(measure), float(self.count)
        if self.is_grouped or measure != "accuracy":
            variance = self.resampled[measure].var()
            is_known = variance > 1e-12 and 0 < mean < 1
            count = min(count, mean * (1 - mean) / variance if is_known else self.units.max() + 1)
        low, high = _widened(mean, wilson_interval(mean * count, count), self.by_repeat[measure])
        return [max(0.0, low), min(1.0, high)]

    def gain_over(self, other: "Verdicts", measure: str) -> tuple[float, list[float]]:
        """The difference on the same examples, and its interval (Agresti and Min, 2005)."""
        differences = self.by_repeat[measure] - other.by_repeat[measure]
        gain, count = float(differences.mean()), self.count + 2
        won, lost = (
            np.sum(first & ~second) / len(differences) + 0.5
            for first, second in ((self.hits, other.hits), (other.hits, self.hits))
        )
        centre = (won - lost) / count
        half = _Z * math.sqrt(won + lost - (won - lost) ** 2 / count) / count
        if self.is_grouped or measure != "accuracy":
            spread = np.std(self.resampled[measure] - other.resampled[measure])
            centre, half = gain, max(half, _Z * spread)
        low, high = _widened(centre, [centre - half, centre + half], differences)
        return gain, [max(-1.0, low), min(1.0, high)]

    def _measures(self, weights: np.ndarray) -> np.ndarray:
        """[measures, repeats]. A class counts where it occurs: as a label, or for F1 as either."""
        shape = self.repeats.max() + 1, max(self.labels.max(), self.predictions.max()) + 1

        def counted(classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
            cells = self.repeats * shape[1] + classes
            return np.bincount(cells, weights, math.prod(shape)).reshape(shape)

        def mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
            return np.sum(parts / wholes.clip(1e-12), axis=1) / (wholes > 0).sum(axis=1).clip(1)

        right, true = counted(self.labels, weights * self.hits), counted(self.labels, weights)
        accuracy = right.sum(axis=1) / true.sum(axis=1).clip(1e-12)
        f1 = mean_ratio(2 * right, true + counted(self.predictions, weights))
        return np.stack([accuracy, mean_ratio(right, true), f1])


def wilson_interval(hits: float, count: float) -> list[float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def confusion_counts(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes and columns predicted ones."""
    pairs = labels.astype(np.int64) * classes + predictions
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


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
    by_class = {classes[n]: float(hits[labels == n].mean()) for n in np.unique(labels)}
    return overall_scores(verdicts) | {"per_class_accuracy": by_class}


def _widened(centre: float, ends: Sequence[float], by_repeat: np.ndarray) -> list[float]:
    """By Student's interval of the mean over repeats, whose noise adds to the sample's."""
    if len(by_repeat) == 1:
        return [float(end) for end in ends]
    from scipy.special import stdtrit

    half = stdtrit(len(by_repeat) - 1, 0.975) * by_repeat.std(ddof=1) / math.sqrt(len(by_repeat))
    below, above = (math.hypot(end - centre, half) for end in ends)
    return [float(centre - below), float(centre + above)]
