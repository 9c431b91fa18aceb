"""Random numbers follow from one key per example, alike on every engine and tower count."""

import math

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops

_GOLDEN = 0x9E3779B9  # 2^32 / φ: its multiples spread evenly over 32 bits


class Random:
    """Draws have shape [B, *shape], and row i depends on key i alone. Each call draws afresh."""

    def __init__(self, keys: Tensor) -> None:
        self._keys = keys  # uint32 [B]
        self._draws = 0

    def uniform(self, shape: tuple[int, ...] = (), low: float = 0.0, high: float = 1.0) -> Tensor:
        bits = self._bits(math.prod(shape))
        # 23 bits and a half are exact in float32, and keep clear of both 0 and 1.
        unit = (ops.cast(ops.right_shift(bits, _word(9)), "float32") + 0.5) * 2.0**-23
        return ops.reshape(low + (high - low) * unit, (-1, *shape))

    def normal(self, shape: tuple[int, ...] = (), deviation: float = 1.0) -> Tensor:
        return deviation * math.sqrt(2) * ops.erfinv(self.uniform(shape, -1.0, 1.0))

    def integers(self, low: int, high: int, shape: tuple[int, ...] = ()) -> Tensor:
        """Draw int32 values from `low` to `high`, with both ends included."""
        offsets = ops.cast(self.uniform(shape, 0.0, high - low + 1.0), "int32")
        return low + ops.minimum(offsets, high - low)

    def coin(self, probability: float = 0.5, shape: tuple[int, ...] = ()) -> Tensor:
        return self.uniform(shape) < probability

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        kept = self.coin(1 - rate, tuple(values.shape[1:]))
        return values * ops.cast(kept, values.dtype) / (1 - rate)

    def for_each(self, count: int) -> "Random":
        """Give each example's `count` pieces, such as frames, keys: draws are [B·count, *shape]."""
        return Random(ops.reshape(self._bits(count), (-1,)))

    @classmethod
    def by_group(cls, groups: Tensor, step: Tensor, seed: int) -> "Random":
        """Examples of the same group [B] get the same draws in a step, on whichever tower."""
        moment = _scramble(ops.bitwise_xor(ops.cast(step, "uint32"), _scramble(_word(seed))))
        return cls(ops.bitwise_xor(moment, _scramble(ops.cast(groups, "uint32") + _word(_GOLDEN))))

    def _bits(self, count: int) -> Tensor:
        self._draws += 1
        streams = _scramble(ops.bitwise_xor(self._keys, _word(self._draws * _GOLDEN)))
        counters = ops.cast(ops.arange(count), "uint32") * _word(_GOLDEN)
        return _scramble(ops.bitwise_xor(streams[:, None], _scramble(counters)[None, :]))


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Pick whole examples by a condition of shape [B]."""
    return ops.where(ops.reshape(condition, (-1,) + (1,) * (chosen.ndim - 1)), chosen, otherwise)


def _word(value: int) -> Tensor:
    return ops.convert_to_tensor(np.array(value % 2**32, np.uint32))


def _scramble(words: Tensor) -> Tensor:
    """Apply a 32-bit bijection in which each input bit flips about half of the output bits."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        words = ops.bitwise_xor(words, ops.right_shift(words, _word(shift))) * _word(multiplier)
    return ops.bitwise_xor(words, ops.right_shift(words, _word(16)))
