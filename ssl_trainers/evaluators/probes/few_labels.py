"""This module measures how a classifier on fixed features fares with fewer and fewer labels."""

import numpy as np

from ssl_trainers.datasets.sampling.draws import positions_per_class
from ssl_trainers.tasks.classifiers import Fitter

Labelled = tuple[np.ndarray, np.ndarray]  # features [N, D] and labels [N]

_LABELS_PER_CLASS = (1, 2, 5, 10, 20, 50, 100, 500, 2000)
_DRAWS = 3


def accuracy_by_labels(
    fit: Fitter, setting: float, train: Labelled, test: Labelled, seed: int
) -> dict[int, float]:
    """Map labels per class, up to the median class's, to the mean accuracy over a few draws."""
    features, labels = train

    def accuracy(per_class: int, draw: int) -> float:
        chosen = positions_per_class(labels, per_class, seed + draw)
        predict = next(fit(features[chosen], labels[chosen], [setting]))
        return float(np.mean(predict(test[0]).argmax(axis=1) == test[1]))

    typical = np.median(np.unique(labels, return_counts=True)[1])
    return {
        count: float(np.mean([accuracy(count, draw) for draw in range(_DRAWS)]))
        for count in _LABELS_PER_CLASS
        if count < typical
    }
