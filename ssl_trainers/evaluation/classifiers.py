"""Classifiers on fixed features. Each has one setting, chosen on held-out training labels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ssl_trainers.datasets.sampling import stratified_folds

Predictor = Callable[[np.ndarray], np.ndarray]  # features [N, D] to probabilities [N, classes]
# Yields a predictor for each setting in turn; each is valid until the next is asked for.
Fitter = Callable[[np.ndarray, np.ndarray, Sequence[float]], Iterator[Predictor]]

NEIGHBOURS = (1, 5, 20, 200)
PENALTIES = (10.0, 1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)  # λ of mean CE + (λ/2)·Σw²
_TEMPERATURE = 0.07
_FOLDS = 5
_ENOUGH_HELD_OUT = 2000  # more folds would cost time and settle nothing
_SIMILARITIES_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Fitted:
    predict: Predictor
    setting: float
    held_out_accuracy: float | None  # None if no class had a label to spare


def fit_tuned(
    fit: Fitter, settings: Sequence[float], features: np.ndarray, labels: np.ndarray, seed: int
) -> Fitted:
    """Cross-validate `settings`, then fit the best to all examples."""
    hits, count = np.zeros(len(settings)), 0
    for training, held_out in stratified_folds(labels, _FOLDS, seed):
        predictors = fit(features[training], labels[training], settings)
        hits += [
            np.sum(p(features[held_out]).argmax(axis=1) == labels[held_out]) for p in predictors
        ]
        if (count := count + len(held_out)) >= _ENOUGH_HELD_OUT:
            break
    best = int(hits.argmax()) if count else (len(settings) - 1) // 2
    predictor = next(fit(features, labels, [settings[best]]))
    return Fitted(predictor, settings[best], float(hits[best] / count) if count else None)


def nearest_neighbours(
    features: np.ndarray, labels: np.ndarray, counts: Sequence[float]
) -> Iterator[Predictor]:
    """The k most similar by cosine vote, each with weight exp(similarity / 0.07)."""
    gallery = _unit_rows(features)

    def vote(queries: np.ndarray, k: int) -> np.ndarray:
        votes = np.zeros((len(queries), labels.max() + 1))
        chunk = max(1, _SIMILARITIES_AT_ONCE // len(gallery))
        for start in range(0, len(queries), chunk):
            similarity = _unit_rows(queries[start : start + chunk]) @ gallery.T
            nearest = np.argpartition(similarity, -k, axis=1)[:, -k:]
            weights = np.exp(np.take_along_axis(similarity, nearest, axis=1) / _TEMPERATURE)
            np.add.at(votes, (start + np.arange(len(nearest))[:, None], labels[nearest]), weights)
        return votes / votes.sum(axis=1, keepdims=True)

    for count in counts:
        yield partial(vote, k=min(int(count), len(gallery)))


def logistic_regression(
    features: np.ndarray, labels: np.ndarray, penalties: Sequence[float]
) -> Iterator[Predictor]:
    """On standardised features. Each fit starts from the one before."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    standardised = scaler.fit_transform(features)
    model = LogisticRegression(warm_start=True, max_iter=300)
    for penalty in penalties:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.set_params(C=1 / (penalty * len(labels))).fit(standardised, labels)
        yield lambda queries: model.predict_proba(scaler.transform(queries))


def _unit_rows(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
