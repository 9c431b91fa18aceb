"""This module measures how a classifier on fixed features fares with fewer and fewer labels."""

import numpy as np

from ssl_trainers.datasets.sampling.draws import positions_per_class
from ssl_trainers.tasks.classifiers import Fitter

Labelled = tuple[np.ndarray, np.ndarray]  # features [N, D] and labels [N]

_LABELS_PER_CLASS = (1, 2, 5, 10, 20, 50, 100, 500, 2000)
_DRAWS = 3


def predictions_by_labels(
    fit: Fitter, setting: float, train: Labelled, test: np.ndarray, seed: int
) -> dict[int, np.ndarray]:
    """Map labels per class, up to the median class's, to the classes [draws, N] found in `test`."""
    features, labels = train

    def predicted(per_class: int, draw: int) -> np.ndarray:
        chosen = positions_per_class(labels, per_class, seed + draw)
        return next(fit(features[chosen], labels[chosen], [setting]))(test).argmax(axis=1)

    typical = np.median(np.unique(labels, return_counts=True)[1])
    return {
        count: np.stack([predicted(count, draw) for draw in range(_DRAWS)])
        for count in _LABELS_PER_CLASS
        if count < typical
    }
