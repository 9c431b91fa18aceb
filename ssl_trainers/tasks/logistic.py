"""This module minimises the penalised cross-entropy of a linear classifier."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ssl_trainers.utils.cores import one_thread, usable_cores

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # gives the loss and its gradient

_ROWS_AT_ONCE, _LEAST_WORK = 1024, 2e7  # of a block; the work counts multiplications
_LEAST_LOGIT = -40.0  # below the row's largest; subnormal probabilities would be slow
_MOST_ITERATIONS, _MEMORY = 300, 10
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 1e-6, 1e-5
# Beyond so many classes, the late iterations are dear and gain no accuracy, so a fit stops sooner.
MANY_CLASSES, _LOOSEST_TOLERANCE = 100, 1e-3
_SUFFICIENT_DECREASE, _MOST_HALVINGS = 1e-4, 20


def minimise(
    x: np.ndarray,
    labels: np.ndarray,
    emphasis: np.ndarray,
    penalty: float,
    variances: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """Minimise mean CE + (λ/2)·Σw² from `start` [D + 1, classes], whose last row holds the biases.

    `emphasis` weighs the examples `x` [N, D], and `variances` are those of its columns. Threads
    take whole blocks of rows, so they seldom wait, and their number does not change the result.
    """
    classes = start.shape[1]
    scales = np.float32(np.append(variances / classes + penalty, 1 / classes)[:, None] ** -0.5)
    size = max(_ROWS_AT_ONCE, int(_LEAST_WORK / start.size))
    blocks = [slice(first, first + size) for first in range(0, len(x), size)]
    shares = (emphasis / len(x)).astype(np.float32)

    def of_block(solution: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
        return _cross_entropy(solution, x[rows], labels[rows], shares[rows])

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        solution = scaled * scales
        gradient = np.float32(penalty) * solution
        gradient[-1] = 0
        loss = np.sum(gradient * solution, dtype=np.float64) / 2
        for own, slope in (pool.map if blocks[1:] else map)(partial(of_block, solution), blocks):
            loss += own
            gradient += slope
        return loss, gradient * scales

    tolerance = min(_LOSS_TOLERANCE * max(1, classes / MANY_CLASSES) ** 2, _LOOSEST_TOLERANCE)
    with one_thread(), ThreadPoolExecutor(usable_cores(), "logistic") as pool:
        return _lbfgs(objective, start / scales, tolerance) * scales


def _cross_entropy(
    solution: np.ndarray, x: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the sum of each example's cross-entropy times its share, and the gradient."""
    own = labels, np.arange(len(x))
    scores = solution[:-1].T @ x.T  # [classes, N]; each step below overwrites it
    scores += solution[-1:].T
    scores -= scores.max(axis=0)
    own_logits = scores[own]
    np.exp(np.maximum(scores, _LEAST_LOGIT, out=scores), out=scores)
    totals = scores.sum(axis=0)
    scores *= shares / totals
    scores[own] -= shares
    loss = np.sum(shares * (np.log(totals) - own_logits), dtype=np.float64)
    return float(loss), np.vstack([x.T @ scores.T, scores.sum(axis=1)])


def _lbfgs(objective: Objective, point: np.ndarray, tolerance: float) -> np.ndarray:
    """Run L-BFGS in float32 on a convex function whose curvature is about one.

    It stops when the loss falls by less than the share `tolerance`. SciPy's, which works in float64
    and allows for bounds, takes six times as long for the million weights of 3,000 classes.
    """
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    loss, gradient = objective(point)
    for _ in range(_MOST_ITERATIONS):
        if np.abs(gradient).max() <= _GRADIENT_TOLERANCE:
            break
        step = _direction(gradient, history)
        for _ in range(_MOST_HALVINGS):
            new_loss, new_gradient = objective(point + step)
            if new_loss <= loss + _SUFFICIENT_DECREASE * np.vdot(gradient, step):
                break
            step /= 2
        else:  # Rounding hides any further gain.
            break
        point, change = point + step, new_gradient - gradient
        if loss - new_loss <= tolerance * max(loss, 1):
            break
        if (curvature := float(np.vdot(step, change))) > 0:
            history.append((step, change, curvature))
        loss, gradient = new_loss, new_gradient
    return point


def _direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """Apply the estimate of the inverse Hessian to −gradient, by Nocedal's two loops."""
    direction, factors = -gradient, []
    for step, change, curvature in reversed(history):
        factors.append(float(np.vdot(step, direction)) / curvature)
        direction -= factors[-1] * change
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / float(np.vdot(change, change))
    for (step, change, curvature), factor in zip(history, reversed(factors), strict=True):
        direction += (factor - float(np.vdot(change, direction)) / curvature) * step
    return direction
