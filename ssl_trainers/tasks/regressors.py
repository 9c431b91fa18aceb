"""Models of tags and numbers on fixed features. A target of NaN is unknown, and is left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.tasks.classifiers import NearestNeighbours, standardiser
from ssl_trainers.tasks.linear import Linear, Predictor
from ssl_trainers.utils.cores import one_thread

_PRIOR_VOTE = 1e-3  # of each column's mean, which decides where no neighbour's target is known


def column_means(targets: np.ndarray) -> np.ndarray:
    return np.nansum(targets, axis=0, dtype=float) / (~np.isnan(targets)).sum(axis=0).clip(1)


def plain_classifier(features: np.ndarray, labels: np.ndarray) -> Any:
    """Fit scikit-learn's logistic regression, which needs two classes."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1000) if len(set(labels)) > 1 else DummyClassifier()
    with one_thread():
        return model.fit(features, labels)


def for_each_column(
    fit: Callable[[np.ndarray, np.ndarray], Predictor], features: np.ndarray, targets: np.ndarray
) -> Predictor:
    """Fit each column to the rows where it is known. If there is none, it is taken for zero."""
    rows = [~np.isnan(y) | np.isnan(y).all() for y in targets.T]
    models = [fit(features[n], np.nan_to_num(y[n])) for n, y in zip(rows, targets.T, strict=True)]
    return lambda queries: np.column_stack([model(queries) for model in models])


def ridge_weights(
    x: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise Σe² + λ·Σw². Return kernels [λ, D, outputs] and biases [λ, outputs]."""
    kernels = np.zeros((len(penalties), x.shape[1], targets.shape[1]))
    biases = np.tile(means := column_means(targets), (len(penalties), 1))
    # Columns that are known in the same rows share one decomposition.
    patterns, pattern_of = np.unique(~np.isnan(targets.T), axis=0, return_inverse=True)
    for number in np.flatnonzero(patterns.any(axis=1)):
        rows, columns = patterns[number], pattern_of.ravel() == number
        centred = x[rows] - (centre := x[rows].mean(axis=0, dtype=float))
        y = targets[rows][:, columns] - means[columns]
        is_dual = len(centred) < x.shape[1]
        gram = centred @ centred.T if is_dual else centred.T @ centred
        with one_thread():
            energies, axes = np.linalg.eigh(gram)
        back, turned = (
            (centred.T @ axes, axes.T @ y) if is_dual else (axes, axes.T @ (centred.T @ y))
        )
        for kernel, bias, penalty in zip(kernels, biases, penalties, strict=True):
            kernel[:, columns] = back @ (turned / (energies.clip(0) + penalty)[:, None])
            bias[columns] -= centre @ kernel[:, columns]
    return kernels, biases


def ridge_regressions(
    features: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
) -> Iterator[Predictor]:
    """Fit to standardised features. Each λ penalises the mean squared error."""
    shift, gain = standardiser(features)
    scaled = [len(features) * penalty for penalty in penalties]
    for kernel, bias in zip(
        *ridge_weights((features - shift) * gain, targets, scaled), strict=True
    ):
        yield _unstandardised(Linear(kernel, bias, "linear"), shift, gain)


def logistic_regressions(
    features: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
) -> Iterator[Predictor]:
    """Fit a sigmoid for each tag to standardised features. Each fit starts from the one before."""
    from scipy.optimize import minimize
    from scipy.special import expit

    shift, gain = standardiser(features)
    x = (features - shift) * gain
    # On the principal axes the problem is the same, and each axis can be scaled by its curvature.
    _, lengths, axes = np.linalg.svd(x, full_matrices=False)
    x = np.column_stack([x @ axes.T, np.ones(len(x), np.float32)])
    known, y = ~np.isnan(targets), np.nan_to_num(targets)

    def objective(
        scaled: np.ndarray, scales: np.ndarray, decay: np.ndarray
    ) -> tuple[float, np.ndarray]:
        weights = scaled.reshape(solution.shape) * scales
        logits = x @ weights.astype(np.float32)
        entropy = (known * (np.logaddexp(0, logits) - y * logits)).sum(dtype=float) / len(x)
        gradient = x.T @ (known * (expit(logits) - y)) / len(x) + decay * weights
        return entropy + np.sum(decay * weights**2) / 2, (gradient * scales).ravel()

    solution = np.zeros((x.shape[1], targets.shape[1]))
    for penalty in penalties:
        # The biases' slight decay keeps a tag without a positive at a finite logit.
        decay = np.append(np.full(len(lengths), penalty), 0.01 / len(x))[:, None]
        scales = (np.append(lengths**2 / len(x), 1)[:, None] / 10 + decay) ** -0.5
        start, options = (solution / scales).ravel(), {"maxiter": 200, "ftol": 1e-7}
        with one_thread():
            found = minimize(
                objective, start, (scales, decay), "L-BFGS-B", jac=True, options=options
            )
        solution = found.x.reshape(solution.shape) * scales
        yield _unstandardised(Linear(axes.T @ solution[:-1], solution[-1], "sigmoid"), shift, gain)


@dataclass(frozen=True, eq=False)
class NeighbourMeans:
    """Each example's `votes` are its weighted targets, followed by the weights."""

    neighbours: NearestNeighbours
    votes: np.ndarray  # [N, 2 · outputs]

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        found = self.neighbours.nearest(queries)
        totals = np.vstack([np.einsum("qk,qko->qo", w, self.votes[rows]) for rows, w in found])
        return np.divide(*np.split(totals, 2, axis=1))


def neighbour_means(
    features: np.ndarray, targets: np.ndarray, counts: Sequence[float]
) -> Iterator[Predictor]:
    weights = np.where(np.isnan(targets), _PRIOR_VOTE, 1)
    votes = np.hstack(
        [weights * np.where(np.isnan(targets), column_means(targets), targets), weights]
    )
    gallery, alike = unit_rows(features), np.ones(len(features), int)
    for count in counts:
        neighbours = NearestNeighbours(gallery, alike, alike, min(int(count), len(gallery)))
        yield NeighbourMeans(neighbours, votes)


def _unstandardised(model: Linear, shift: np.ndarray, gain: np.ndarray) -> Linear:
    kernel = gain[:, None] * model.kernel
    return Linear(kernel, model.bias - shift.astype(float) @ kernel, model.activation)
