"""An image's neighbours tell whether it is an outlier, and whether its label is to be doubted."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ssl_trainers.datasets.checks.quality import robust_deviation
from ssl_trainers.evaluation.curation.descriptions import Description, half_whitened
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.utils.neighbours import nearest_others

FEWEST_IMAGES = 12
_OUTLIER_NEIGHBOURS, _OUTLIER_COMPONENTS = 20, 128
_OUTLIER_DEVIATIONS, _LEAST_REMOTENESS = 3.5, 1.25  # The second is a multiple of the median.
_VOTERS, _VOTE_POWER, _PENALTY = 10, 3, 1.0
_LEAST_MARGIN, _FEWEST_IN_CLASS = 0.4, 3
_SCORES_AT_ONCE = 1 << 22


class Doubts(NamedTuple):
    scores: np.ndarray  # [N]: 0 for a label that is not doubted, and up to 1
    classes: np.ndarray  # [N]: the likeliest other class
    examples: np.ndarray  # [N]: the nearest image of that class, or −1


def outlier_scores(description: Description) -> np.ndarray:
    """Return [N]: 0 for an ordinary image, and up to 1 for an outlier.

    The distance to the 20th neighbour counts, so that a few strays cannot hide each other. It is
    weighed half against the whole set's, and half against that of the neighbours themselves.
    """
    points = unit_rows(description.vectors[:, :_OUTLIER_COMPONENTS])
    points *= description.lengths[:, None]
    positions, squares = nearest_others(points, min(_OUTLIER_NEIGHBOURS, len(points) // 4))
    radii = np.log(np.where(positions >= 0, squares, 0).max(axis=1) + 1e-12) / 2
    remoteness = radii - np.median(radii[positions], axis=1) / 2
    remoteness -= np.median(remoteness)
    limit = max(_OUTLIER_DEVIATIONS * robust_deviation(remoteness), np.log(_LEAST_REMOTENESS))
    return (remoteness > limit) * (1 - np.exp(-remoteness))


def label_doubts(vectors: np.ndarray, labels: np.ndarray) -> Doubts:
    """Judge each label by its neighbours' votes, and by a ridge classifier that has not seen it."""
    neighbours, squares = nearest_others(half_whitened(vectors), _VOTERS)
    weights = (1 - squares.clip(0, 4) / 2).clip(1e-3) ** _VOTE_POWER * (neighbours >= 0)
    weights /= weights.sum(axis=1, keepdims=True).clip(1e-12)
    x, count, sizes = unit_rows(vectors), len(labels), np.bincount(labels)
    one_hot = sparse.csr_array((np.ones(count, np.float32), (np.arange(count), labels)))
    inverse = linalg.inv(x.T @ x + _PENALTY * np.eye(x.shape[1], dtype=np.float32))
    kernel = inverse @ (one_hot.T @ x - x.sum(axis=0) / len(sizes)).T
    margins, others = np.empty(count), np.empty(count, int)
    for rows in np.array_split(
        np.arange(count), 1 + count * max(x.shape[1], len(sizes)) // _SCORES_AT_ONCE
    ):
        own, places = labels[rows], np.arange(len(rows))
        leverage = ((x[rows] @ inverse) * x[rows]).sum(axis=1, keepdims=True)
        scores = (x[rows] @ kernel - leverage * one_hot[rows].toarray()) / (1 - leverage)
        np.add.at(scores, (places[:, None], labels[neighbours[rows]]), weights[rows])
        given, scores[places, own] = scores[places, own], -np.inf
        others[rows], margins[rows] = scores.argmax(axis=1), (scores.max(axis=1) - given) / 2
    # Most of a rare class is outvoted, and so is one that the features cannot tell from another.
    for rows in np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1]):
        margins[rows] -= (
            max(np.median(margins[rows]), 0) if len(rows) >= _FEWEST_IN_CLASS else np.inf
        )
    is_other = (labels[neighbours] == others[:, None]) & (neighbours >= 0)
    nearest = neighbours[np.arange(count), is_other.argmax(axis=1)]
    scores = np.where(margins > _LEAST_MARGIN, margins.clip(None, 1), 0)
    return Doubts(scores, others, np.where(is_other.any(axis=1), nearest, -1))
