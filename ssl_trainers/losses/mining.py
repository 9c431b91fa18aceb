"""Miners choose triplets (anchor a, positive p, negative n), and return z = d_ap − d_an."""

from typing import NamedTuple

from ssl_trainers.losses.distances import Pairs
from ssl_trainers.utils.deferred import Tensor, ops

FAR = 1e30  # stands in for infinity, whose differences are not numbers


class Terms(NamedTuple):
    """The values [N, ...] are arranged by their anchor's row. Only the `valid` ones count."""

    values: Tensor
    valid: Tensor

    def mean(self, axis: tuple[int, ...] | None = None) -> Tensor:
        """Average the valid terms, which gives zero where there are none."""
        count = ops.sum(ops.cast(self.valid, "float32"), axis)
        return ops.sum(ops.where(self.valid, self.values, 0.0), axis) / ops.maximum(count, 1.0)

    def by_row(self) -> Tensor:
        return self.mean(tuple(range(1, self.values.ndim)))

    def active(self) -> "Terms":
        return Terms(self.values, ops.logical_and(self.valid, self.values > 1e-5))


def hardest(pairs: Pairs) -> Terms:
    """Take the farthest positive and the nearest negative (Hermans, Beyer and Leibe, 2017)."""
    farthest, nearest = _largest(pairs.d, pairs.positive), -_largest(-pairs.d, pairs.negative)
    return _per_anchor(pairs, farthest, nearest)


def weighted(pairs: Pairs, temperature: float) -> Terms:
    """Weigh all positives and negatives by their difficulty (Ristani and Tomasi, 2018)."""
    w_p, w_n = (ops.softmax(logits) for logits in _difficulties(pairs, temperature))
    return _per_anchor(pairs, *(ops.sum(w * pairs.d, axis=1, keepdims=True) for w in (w_p, w_n)))


def sampled(pairs: Pairs, temperature: float, noise: Tensor) -> Terms:
    """Draw a positive and a negative by their difficulty. `noise` [N, N] is uniform in (0, 1)."""
    gumbel = -ops.log(-ops.log(noise))
    drawn = (ops.argmax(x + gumbel, 1, keepdims=True) for x in _difficulties(pairs, temperature))
    return _per_anchor(pairs, *(ops.take_along_axis(pairs.d, column, axis=1) for column in drawn))


def every_triplet(pairs: Pairs) -> Terms:
    d_ap, real = pairs.listed(pairs.positive)
    valid = ops.logical_and(real[:, :, None], pairs.negative[:, None])
    return Terms(ops.where(valid, d_ap[:, :, None] - pairs.d[:, None], 0.0), valid)


def semi_hard(pairs: Pairs) -> Terms:
    """Take for each (a, p) the nearest n beyond p, else the farthest n (Schroff et al., 2015)."""
    z, valid = every_triplet(pairs)
    beyond = ops.logical_and(valid, z < 0)
    chosen = ops.where(_any(beyond), _largest(z, beyond), -_largest(-z, valid))
    return Terms(ops.where(_any(valid), chosen, 0.0), _any(valid))


def random_semi_hard(pairs: Pairs, margin: float, noise: Tensor) -> Terms:
    """Draw for each (a, p), with p = a too, any n with d_an − d_ap < m. Drop pairs with none."""
    d_ap, real = pairs.listed(pairs.same)
    z = d_ap[:, :, None] - pairs.d[:, None]
    fits = ops.logical_and(ops.logical_and(real[:, :, None], pairs.negative[:, None]), -z < margin)
    numbers = ops.cumsum(ops.cast(fits, "float32"), axis=2)
    drawn = ops.ceil(noise[:, : pairs.most_alike, None] * ops.max(numbers, axis=2, keepdims=True))
    is_drawn = ops.logical_and(fits, ops.equal(numbers, drawn))
    return Terms(ops.sum(ops.where(is_drawn, z, 0.0), axis=2, keepdims=True), _any(fits))


def _difficulties(pairs: Pairs, temperature: float) -> tuple[Tensor, Tensor]:
    logits = pairs.d / temperature
    return ops.where(pairs.positive, logits, -FAR), ops.where(pairs.negative, -logits, -FAR)


def _per_anchor(pairs: Pairs, d_ap: Tensor, d_an: Tensor) -> Terms:
    valid = ops.logical_and(_any(pairs.positive), _any(pairs.negative))
    return Terms(ops.where(valid, d_ap - d_an, 0.0), valid)


def _largest(values: Tensor, among: Tensor) -> Tensor:
    return ops.max(ops.where(among, values, -FAR), axis=-1, keepdims=True)


def _any(mask: Tensor) -> Tensor:
    return ops.any(mask, axis=-1, keepdims=True)
