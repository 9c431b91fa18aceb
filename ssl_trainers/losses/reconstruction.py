"""These losses are distances between images."""

from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.tower import current_tower


def mean_squared_error(
    outputs: Tensor, targets: Tensor, mask: Tensor | None = None, *, across_towers: bool = False
) -> Tensor:
    """Average over all values, or over those where `mask` is one (zero if there are none).

    With `across_towers`, the towers' mean is the mean over the masked values of the whole batch.
    """
    errors = ops.square(ops.cast(outputs, "float32") - targets)
    if mask is None:
        return ops.mean(errors)
    mask = ops.broadcast_to(mask, errors.shape)
    count = current_tower().mean(ops.sum(mask)) if across_towers else ops.sum(mask)
    return ops.sum(errors * mask) / ops.where(count > 0, count, 1.0)


def masked_squared_error(predicted: Tensor, target: Tensor, hidden: Tensor) -> Tensor:
    """Return [B], the mean over those patches [B, h, w, pixels] that `hidden` [B, h, w] marks."""
    errors = ops.mean(ops.square(ops.cast(predicted, "float32") - target), axis=-1)
    return ops.sum(errors * hidden, axis=(1, 2)) / ops.sum(hidden, axis=(1, 2))


def patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return each patch's mean and deviation, by which MAE normalises its targets."""
    count = patches.shape[-1]
    variance = ops.var(patches, axis=-1, keepdims=True) * (count / max(count - 1, 1))
    return ops.mean(patches, axis=-1, keepdims=True), ops.sqrt(variance + 1e-6)
