"""This module gives the distances between a batch's rows, and which rows share an identity."""

from typing import NamedTuple

import numpy as np

from ssl_trainers.metrics.ranking import MetricName
from ssl_trainers.utils.deferred import Tensor, ops


def distances(x: Tensor, metric: MetricName, epsilon: float = 1e-12) -> Tensor:
    """Return [N, N] for rows [N, D]. `epsilon` keeps the gradient of the root finite at zero."""
    if metric == "cityblock":
        return ops.sum(ops.abs(x[:, None] - x[None]), axis=-1)
    if metric == "cosine":
        return _squared_distances(unit_length(x)) / 2  # 1 − x·y
    squares = _squared_distances(x)
    return squares if metric == "sqeuclidean" else ops.sqrt(squares + epsilon)


def unit_length(x: Tensor) -> Tensor:
    return x * ops.rsqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1e-12)


def _squared_distances(x: Tensor) -> Tensor:
    x = x - ops.stop_gradient(ops.mean(x, axis=0))  # so that close rows do not cancel to noise
    lengths = ops.sum(ops.square(x), axis=1, keepdims=True)
    squares = lengths + ops.transpose(lengths) - 2 * ops.matmul(x, ops.transpose(x))
    return ops.relu(squares) * (1 - np.eye(x.shape[0], dtype=np.float32))


class Pairs(NamedTuple):
    """Row a of each matrix [N, N] is about the anchor a."""

    d: Tensor
    same: Tensor  # the anchor itself included
    most_alike: int  # no identity has more rows

    @classmethod
    def of(cls, d: Tensor, identities: Tensor, most_alike: int | None = None) -> "Pairs":
        same = ops.equal(ops.reshape(identities, (-1, 1)), ops.reshape(identities, (1, -1)))
        return cls(d, same, min(most_alike or d.shape[0], d.shape[0]))

    @property
    def positive(self) -> Tensor:
        return ops.logical_and(self.same, ~np.eye(self.d.shape[0], dtype=bool))

    @property
    def negative(self) -> Tensor:
        return ops.logical_not(self.same)

    def listed(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Pack each row's `chosen` distances as [N, most_alike], and mark which are not padding."""
        real, columns = ops.top_k(ops.cast(chosen, "float32"), self.most_alike)
        return ops.take_along_axis(self.d, columns, axis=1), real > 0

    def precision_at(self, k: int) -> Tensor:
        """Return the share of each row's k nearest that have its identity. Ties count against."""
        count = self.d.shape[0]
        d = ops.stop_gradient(self.d)
        d = ops.where(self.same, d * (1 + 1e-6) + 1e-12, d)
        _, nearest = ops.top_k(ops.where(np.eye(count, dtype=bool), -np.inf, -d), min(k, count - 1))
        return ops.mean(ops.take_along_axis(ops.cast(self.same, "float32"), nearest, axis=1))
