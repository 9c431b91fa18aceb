"""Distances between images."""

from ssl_trainers.deferred import Tensor, ops


def mean_squared_error(outputs: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over all values, or over those where `mask` is one (zero if there are none)."""
    errors = ops.square(ops.cast(outputs, "float32") - targets)
    if mask is None:
        return ops.mean(errors)
    mask = ops.broadcast_to(mask, errors.shape)
    return ops.sum(errors * mask) / ops.maximum(ops.sum(mask), 1.0)
