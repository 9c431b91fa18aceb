"""Accuracy, and how far it can be trusted. Intervals are 95%, over the choice of test images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = 1.959963984540054


def wilson_interval(hits: int, count: int) -> list[float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def gain_interval(hits: np.ndarray, baseline_hits: np.ndarray) -> list[float]:
    """Of the difference in accuracy on the same images (Agresti and Min, 2005)."""
    count = len(hits) + 2
    won, lost = np.sum(hits & ~baseline_hits) + 0.5, np.sum(~hits & baseline_hits) + 0.5
    half = _Z * math.sqrt(won + lost - (won - lost) ** 2 / count) / count
    return [
        max(-1.0, float((won - lost) / count - half)),
        min(1.0, float((won - lost) / count + half)),
    ]


def confusion_counts(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes and columns predicted ones."""
    pairs = labels.astype(np.int64) * classes + predictions
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def classification_scores(
    labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    hits = predictions == labels
    return {
        "accuracy": float(hits.mean()),
        "accuracy_interval": wilson_interval(int(hits.sum()), len(hits)),
        "per_class_accuracy": {
            classes[number]: float(hits[labels == number].mean()) for number in np.unique(labels)
        },
    }
