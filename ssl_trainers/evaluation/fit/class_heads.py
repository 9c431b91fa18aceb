"""Classifiers on a mix of features: from the labels alone, or with the help of the pool.

A head is a matrix [d, classes]. Its scores have a deviation of one over the images.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import log_softmax, softmax

from ssl_trainers.evaluation.fit.ensemble import Ensemble, Variant
from ssl_trainers.evaluation.fit.joining import Mix
from ssl_trainers.tasks.linear import Linear

_LABEL_PENALTY, _POOL_PENALTY = 0.1, 1.0  # of the two ridge regressions
_REACH, _DIFFUSION_STEPS = 0.9, 25  # α of Zhou et al., and the terms of its series
_ROUNDS = 3
_GUESS_WEIGHT = 0.05  # of an unlabelled image's guess in the propagation, where a label has 1
_SCORE_SHARPNESS, _DIFFUSION_SHARPNESS = 3.0, 4.0
_LABEL_SHARE = 0.5  # of the labels' own head in the sum, where the pool's has 1
_BALANCING_STEPS = 10
_SHARPNESSES = np.geomspace(0.25, 16, 25)  # inverse temperatures, for scores of deviation 1
_USUAL_SHARPNESS, _SHARPNESS_SPREAD = 2.5, 0.5  # This log-normal prior keeps few labels modest.


class ClassEnsemble(Ensemble):
    """The setting of a variant that uses the pool is its `evenness`."""

    variants = (Variant(False, 0), Variant(True, 0.0), Variant(True, 0.8))

    def _heads(
        self, mix: Mix, support: np.ndarray, variants: Sequence[Variant]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        one_hot = np.equal.outer(self.targets[support], range(self.targets.max() + 1)).astype(
            np.float32
        )
        ridge, no_bias = ridge_head(mix, support, one_hot), np.zeros_like(one_hot[0])
        return [
            (
                propagated_head(mix, support, one_hot, ridge, evenness) if uses_pool else ridge,
                no_bias,
            )
            for uses_pool, evenness in variants
        ]

    def _log_likelihood(self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray) -> float:
        return float(self._fits(scores, rows, known).max())

    def _calibrated(
        self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray
    ) -> tuple[Linear, Mapping[str, Any]]:
        sharpness = _SHARPNESSES[self._fits(scores, rows, known).argmax()]
        return Linear(sharpness * np.eye(scores.shape[1]), self._log_shares(known), "softmax"), {}

    def _fits(self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the log-posterior of each sharpness."""
        log_p = log_softmax(_SHARPNESSES[:, None, None] * scores + self._log_shares(known), axis=2)
        fits = log_p[:, np.arange(len(rows)), self.targets[rows]].sum(axis=1)
        return fits - np.square(np.log(_SHARPNESSES / _USUAL_SHARPNESS) / _SHARPNESS_SPREAD) / 2

    def _log_shares(self, known: np.ndarray) -> np.ndarray:
        counts = np.bincount(self.targets[known], minlength=self.targets.max() + 1) + 1
        return np.log(counts / counts.sum())


def ridge_head(mix: Mix, support: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Fit the rows `support` to one-hot `targets`, with each class counting alike."""
    counts = targets.sum(axis=0)
    emphasis = np.sqrt(targets @ (counts.mean() / counts.clip(1)))[:, None]
    x, y = emphasis * mix.x[support], emphasis * (targets - 1 / targets.shape[1])
    if len(x) < x.shape[1]:  # The dual form has the smaller system.
        return _unit(mix, x.T @ _solve_ridge(x @ x.T, y))
    return _unit(mix, _solve_ridge(x.T @ x, x.T @ y))


def _solve_ridge(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    penalty = _LABEL_PENALTY * np.eye(len(gram), dtype=np.float32)
    return linalg.cho_solve(linalg.cho_factor(gram + penalty), targets)


def propagated_head(
    mix: Mix, support: np.ndarray, targets: np.ndarray, ridge: np.ndarray, evenness: float
) -> np.ndarray:
    """Alternate between spreading labels over the graph, and fitting a head to all the images.

    The graph follows clusters that no plane separates, and the head corrects the graph where it
    has leaked. `evenness`, from 0 to 1, is how far the classes are pulled towards equal shares.
    """
    head = ridge
    counts = targets.sum(axis=0)
    for _ in range(_ROUNDS):
        seeds = _GUESS_WEIGHT * _balanced(_SCORE_SHARPNESS * mix.x @ head, evenness)
        seeds[support] = targets * (counts.mean() / counts.clip(1))
        spread = seeds
        for _ in range(_DIFFUSION_STEPS):  # Zhou et al., NeurIPS 2004: F = (I − αS)⁻¹ Y
            spread = seeds + _REACH * (mix.graph @ spread)
        guesses = _balanced(_DIFFUSION_SHARPNESS * np.log(spread + 1e-12), evenness)
        guesses[support] = targets
        of_pool = mix.x.T @ guesses / (mix.energies + _POOL_PENALTY)[:, None]
        head = _unit(mix, _unit(mix, of_pool) + _LABEL_SHARE * ridge)
    return head


def _balanced(logits: np.ndarray, evenness: float) -> np.ndarray:
    """Return probabilities, after shifting each class's logits as in unbalanced Sinkhorn."""
    odds, gains = softmax(logits, axis=1), np.ones(logits.shape[1], np.float32)
    for _ in range(_BALANCING_STEPS):
        masses = (1 / (odds @ gains)) @ odds + 1e-6
        gains = (len(odds) / len(gains) / masses) ** evenness
    return odds * gains / (odds @ gains)[:, None]


def _unit(mix: Mix, head: np.ndarray) -> np.ndarray:
    variance = mix.energies @ np.square(head).mean(axis=1) / len(mix.x)
    return head / np.sqrt(variance + np.float32(1e-12))
