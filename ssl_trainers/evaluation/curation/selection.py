"""This module chooses the images to label, by MaxHerding (Bae et al., ECCV 2024).

An image is covered as far as it resembles the nearest labelled one. Each choice adds the most
coverage, and where a model is in doubt, coverage counts for more.
"""

import numpy as np

from ssl_trainers.evaluation.curation.descriptions import half_whitened

_FARTHEST_EVERY = 5  # Without a model, each such choice is the image that is covered least.


def doubt_of(probabilities: np.ndarray, are_classes: bool) -> np.ndarray:
    """Return [N] from 0 to 1: how close the two likeliest classes are, or the tags to even odds."""
    if not are_classes:
        return (1 - np.abs(2 * probabilities - 1)).mean(axis=1)
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    return 1 - (first - second)


def choose(vectors: np.ndarray, labelled: int, count: int, doubt: np.ndarray | None) -> list[int]:
    """Return `count` rows, the most useful first. The first `labelled` rows have labels already."""
    points = half_whitened(vectors)
    kernel = np.exp(2 * points @ points.T - 2)
    weights = np.ones(len(points), np.float32) if doubt is None else np.sqrt(doubt + 1e-6)
    # The centre of a mixed cluster is of its commonest class, so coverage alone misses rare ones.
    preference = np.sqrt(_isolation(kernel)) if doubt is None else weights
    covered = kernel[:labelled].max(axis=0, initial=0)
    gains, chosen = np.maximum(kernel - covered, 0) @ weights, list[int]()
    is_free = np.arange(len(points)) >= labelled
    for number in range(1, count + 1):
        explores = doubt is None and number % _FARTHEST_EVERY == 0
        merits = -covered if explores else gains * preference
        chosen.append(best := int(np.where(is_free, merits, -np.inf).argmax()))
        is_free[best] = False
        rows = np.flatnonzero(kernel[best] > covered)  # Only their part in the gains changes.
        lost = np.minimum(kernel[rows], kernel[best, rows, None]) - covered[rows, None]
        gains -= weights[rows] @ lost.clip(0)
        covered[rows] = kernel[best, rows]
    return chosen


def _isolation(kernel: np.ndarray) -> np.ndarray:
    """Rank the images, up to 1, by how far their two nearest neighbours are."""
    nearest = np.partition(kernel, -min(3, len(kernel)), axis=1)[:, -3:]  # with the image itself
    return (np.argsort(np.argsort(-np.log(nearest).sum(axis=1))) + 1) / len(kernel)
