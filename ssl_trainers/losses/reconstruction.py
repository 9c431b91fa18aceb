"""Distances between images."""

from ssl_trainers.deferred import Tensor, ops
from ssl_trainers.models.tower import current_tower


def mean_squared_error(
    outputs: Tensor, targets: Tensor, mask: Tensor | None = None, *, across_towers: bool = False
) -> Tensor:
    """The mean over all values, or over those where `mask` is one (zero if there are none).

    With `across_towers`, the towers' mean is the mean over the masked values of the whole batch.
    """
    errors = ops.square(ops.cast(outputs, "float32") - targets)
    if mask is None:
        return ops.mean(errors)
    mask = ops.broadcast_to(mask, errors.shape)
    count = current_tower().mean(ops.sum(mask)) if across_towers else ops.sum(mask)
    return ops.sum(errors * mask) / ops.where(count > 0, count, 1.0)
