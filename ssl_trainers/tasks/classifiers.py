"""Classifiers on fixed features. Each has one setting, chosen on held-out training labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ssl_trainers.datasets.labels.folds import FOLDS, stratified_folds
from ssl_trainers.losses.classification import balancing_weights
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.tasks.linear import Linear, Predictor
from ssl_trainers.tasks.logistic import MANY_CLASSES, minimise
from ssl_trainers.utils.console import activity
from ssl_trainers.utils.cores import one_thread

# From features, labels and settings to a predictor for each setting.
Fitter = Callable[[np.ndarray, np.ndarray, Sequence[float]], Iterator[Predictor]]

NEIGHBOURS = (1, 5, 20, 200)
# Each is a λ of mean cross-entropy + (λ/2)·Σw².
PENALTIES = (10.0, 1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
TEMPERATURE = 0.07
_CONSTANT_FEATURE = 1e-6  # a spread this small beside the mean is rounding
_PRIOR_EXAMPLES = 10  # so many, of the mean variance, are added to each feature's own
_MOST_DECORRELATED = 4096
ENOUGH_HELD_OUT = 2000  # more folds would cost time and settle nothing
_SIMILARITIES_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Fitted:
    predict: Predictor
    setting: float
    validation_score: float | None  # the accuracy; None if no class had a label to spare


@dataclass(frozen=True, eq=False)
class NearestNeighbours:
    """The `count` most similar examples by cosine vote, each with weight exp(similarity / 0.07)."""

    gallery: np.ndarray  # [N, D], with rows of length one
    labels: np.ndarray
    weights: np.ndarray  # [N]: they multiply the examples' votes
    count: int

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        votes, start = np.zeros((len(queries), self.labels.max() + 1)), 0
        for nearest, weights in self.nearest(queries):
            rows = np.arange(start, start := start + len(nearest))[:, None]
            np.add.at(votes, (rows, self.labels[nearest]), weights * self.weights[nearest])
        return votes / votes.sum(axis=1, keepdims=True)

    def nearest(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the neighbours and their weights, each [queries, count], for a chunk at a time."""
        chunk = max(1, _SIMILARITIES_AT_ONCE // len(self.gallery))
        for start in range(0, len(queries), chunk):
            similarity = unit_rows(queries[start : start + chunk]) @ self.gallery.T
            nearest = self._nearest(similarity)
            yield nearest, np.exp(np.take_along_axis(similarity, nearest, axis=1) / TEMPERATURE)

    def _nearest(self, similarity: np.ndarray) -> np.ndarray:
        """Of examples that tie for the last place, the first wins, as in a network's top-k."""
        nearest = np.argpartition(similarity, -self.count, axis=1)[:, -self.count :]
        last = np.take_along_axis(similarity, nearest[:, :1], axis=1)
        tied = (similarity >= last).sum(axis=1) > self.count
        nearest[tied] = np.argsort(-similarity[tied], axis=1, kind="stable")[:, : self.count]
        return nearest


@dataclass(frozen=True, eq=False)
class LogisticRegression:
    """`shift` and `gain` standardise the features."""

    shift: np.ndarray
    gain: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax((queries - self.shift) * self.gain @ self.weights + self.biases, axis=1)

    def as_linear(self) -> Linear:
        kernel = self.gain[:, None] * self.weights
        return Linear(kernel, self.biases - self.shift.astype(np.float64) @ kernel, "softmax")


def fit_tuned(
    fit: Fitter,
    settings: Sequence[float],
    features: np.ndarray,
    labels: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
    balanced: bool = False,
) -> Fitted:
    """Cross-validate `settings`, then fit the best to all examples."""
    hits, weights = np.zeros(len(settings)), example_weights(labels, balanced)
    count, weight = 0, 0.0
    for training, held_out in stratified_folds(labels, FOLDS, seed, groups):
        predictors = fit(features[training], labels[training], settings)
        hits += [
            weights[held_out] @ (p(features[held_out]).argmax(axis=1) == labels[held_out])
            for p in predictors
        ]
        weight += weights[held_out].sum()
        if (count := count + len(held_out)) >= ENOUGH_HELD_OUT:
            break
    best = int(hits.argmax()) if count else (len(settings) - 1) // 2
    predictor = next(fit(features, labels, [settings[best]]))
    return Fitted(predictor, settings[best], float(hits[best] / weight) if count else None)


def fitter(mode: str, balanced: bool = False) -> tuple[Fitter, Sequence[float]]:
    """Return the classifier of `knn` or `linear`, and the settings to try."""
    if mode == "knn":
        return partial(nearest_neighbours, balanced=balanced), NEIGHBOURS
    return partial(logistic_regression, balanced=balanced), PENALTIES


def example_weights(labels: np.ndarray, balanced: bool) -> np.ndarray:
    return (
        balancing_weights(np.bincount(labels))[labels] if balanced else np.ones(len(labels), "f4")
    )


def nearest_neighbours(
    features: np.ndarray, labels: np.ndarray, counts: Sequence[float], balanced: bool = False
) -> Iterator[Predictor]:
    gallery, weights = unit_rows(features), example_weights(labels, balanced)
    for count in counts:
        yield NearestNeighbours(gallery, labels, weights, min(int(count), len(gallery)))


def standardiser(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's shift and gain, as float32."""
    mean = features.mean(axis=0, dtype=np.float64)
    deviation = features.std(axis=0, dtype=np.float64)
    shift = mean.astype(np.float32)
    varies = deviation > _CONSTANT_FEATURE * np.abs(mean)
    # Among few labels, a feature that is seldom active would seem to be a sharp one.
    usual = np.sum(deviation**2) / max(varies.sum(), 1)
    deviation = np.sqrt(deviation**2 + usual * _PRIOR_EXAMPLES / len(features))
    return shift, (varies / np.where(varies, deviation, 1)).astype(np.float32)


def logistic_regression(
    features: np.ndarray, labels: np.ndarray, penalties: Sequence[float], balanced: bool = False
) -> Iterator[Predictor]:
    """Fit to standardised features, once per penalty. Each fit starts from the one before."""
    shift, gain = standardiser(features)
    x = (features - shift) * gain
    # Turning the features changes neither the loss nor the penalty, but lets each axis be scaled
    # by its curvature. Features are so correlated that this saves most of the iterations.
    variances, axes = np.ones(x.shape[1]), None
    if x.shape[1] <= min(len(x), _MOST_DECORRELATED):
        covariance = x.T @ x / len(x)
        with one_thread():
            variances, axes = np.linalg.eigh(covariance)
        x = x @ axes

    solution = np.zeros((x.shape[1] + 1, labels.max() + 1), np.float32)
    emphasis = example_weights(labels, balanced)
    # A fit that stops early is good only from a near start, so it takes the path that was tuned on.
    lead_in = [p for p in PENALTIES if p > penalties[0] and solution.shape[1] > MANY_CLASSES]
    for penalty in (*lead_in, *penalties):
        with activity(f"Fitting the linear probe with a penalty of {penalty:g}"):
            solution = minimise(x, labels, emphasis, penalty, variances.clip(0), solution)
        if penalty in lead_in:
            continue
        weights = solution[:-1] if axes is None else axes @ solution[:-1]
        yield LogisticRegression(
            shift, gain, weights.astype(np.float32), solution[-1].astype(float)
        )
