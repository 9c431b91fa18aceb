"""Ridge regressions on a mix of features, for targets that are a row of values for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ssl_trainers.evaluation.fit.ensemble import Ensemble, Variant
from ssl_trainers.evaluation.fit.joining import Mix
from ssl_trainers.tasks.in_columns import deviations
from ssl_trainers.tasks.linear import Linear
from ssl_trainers.tasks.regressors import column_means, ridge_weights

_REACH, _DIFFUSION_STEPS = 0.7, 15
_POOL_PENALTY = 0.3
_LABEL_SHARE = 0.3  # of the labels' own head, in the sum with the pool's


class RidgeEnsemble(Ensemble):
    """The setting of a variant is its penalty. The features have a length of about one."""

    variants = (*(Variant(False, penalty) for penalty in (0.01, 0.1, 0.5)), Variant(True, 0.3))

    def _heads(
        self, mix: Mix, support: np.ndarray, variants: Sequence[Variant]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        targets = self.targets[support]
        heads = zip(
            *ridge_weights(mix.x[support], targets, [v.setting for v in variants]), strict=True
        )
        return [
            _propagated(mix, support, targets, *head) if variant.uses_pool else head
            for variant, head in zip(variants, heads, strict=True)
        ]

    def _log_likelihood(self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray) -> float:
        """The errors are taken for normal. Columns are correlated, so m of them count as √m."""
        errors = np.square((scores - self.targets[rows]) / deviations(self.targets[known]))
        variance = np.nansum(errors) / max(1, np.isfinite(errors).sum()) + 1e-12
        return -len(rows) * scores.shape[1] ** 0.5 * float(np.log(variance)) / 2

    def _calibrated(
        self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray
    ) -> tuple[Linear, Mapping[str, Any]]:
        return self.task.calibrated(scores, self.targets[rows])


def _propagated(
    mix: Mix, support: np.ndarray, targets: np.ndarray, kernel: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth a head's estimates over the graph with the labels held fast, and fit them all."""
    lowest, highest = np.fmin.reduce(targets), np.fmax.reduce(targets)
    estimates = np.fmin(np.fmax(mix.x @ kernel + bias, lowest), highest)
    smooth, degrees = estimates.copy(), mix.graph.sum(axis=1)[:, None] + 1e-9
    for _ in range(_DIFFUSION_STEPS):
        smooth = (1 - _REACH) * estimates + _REACH * (mix.graph @ smooth) / degrees
        smooth[support] = np.where(np.isnan(targets), smooth[support], targets)
    means = column_means(smooth)  # The columns of mix.x are centred and uncorrelated.
    of_pool = mix.x.T @ (smooth - means) / (mix.energies + _POOL_PENALTY)[:, None]
    return of_pool + _LABEL_SHARE * (kernel - of_pool), means + _LABEL_SHARE * (bias - means)
