"""A tower is a data-parallel replica. Layers reach the other replicas through this class."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


class Tower:
    """This base class is a tower that runs alone."""

    count = 1
    index: Tensor = 0  # among all towers of all workers
    trains_on_cpu = False
    infers_on_cpu = False  # in a compiled function without gradients, not in an export
    trains_under_xla = False

    @property
    def is_on_cpu(self) -> bool:
        """Layers may then take forms that suit a CPU."""
        return self.trains_on_cpu or self.infers_on_cpu

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of `values` over all towers. It is differentiable."""
        return values

    def gather(self, rows: Tensor) -> Tensor:
        """Return the `rows` of all towers, in the global batch's order. It is differentiable."""
        if self.count == 1:
            return rows
        own_place = ops.reshape(ops.one_hot(self.index, self.count), (-1,) + (1,) * rows.ndim)
        return ops.reshape(self.mean(self.count * own_place * rows), (-1, *rows.shape[1:]))

    def batch_norm(
        self, x: Tensor, scale: Tensor, offset: Tensor, epsilon: float, across_towers: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Normalise by the batch's statistics, and also return its mean and biased variance."""
        pool = self.mean if across_towers else lambda values: values
        axes = tuple(range(x.ndim - 1))
        exact = ops.cast(x, "float32")
        mean = pool(ops.mean(exact, axes))
        centred = exact - mean
        variance = pool(ops.mean(ops.square(centred), axes))
        normalised = centred * (scale * ops.rsqrt(variance + epsilon)) + offset
        return ops.cast(normalised, x.dtype), mean, variance

    def fused(self, function: Callable[..., Any], *tensors: Tensor, **constants: Hashable) -> Any:
        """Call a function whose steps an engine may join into few passes over the `tensors`."""
        return function(*tensors, **constants)

    def on_host(
        self, function: Callable[..., np.ndarray], inputs: Sequence[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        """Call a function of NumPy arrays, which gives float32 of that `shape`."""
        return ops.convert_to_tensor(function(*map(ops.convert_to_numpy, inputs)))

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Tower] = ContextVar("tower")


def current_tower() -> Tower:
    return _current.get(Tower())
