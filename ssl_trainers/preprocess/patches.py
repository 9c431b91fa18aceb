"""These functions treat images as grids of flattened patches."""

from ssl_trainers.utils.deferred import Tensor, ops


def patchify(images: Tensor, patch: int) -> Tensor:
    """Turn [B, H, W, C] into [B, h, w, patch·patch·C]. Zeros fill a short last row or column."""
    _, height, width, channels = images.shape
    if height % patch or width % patch:
        images = ops.pad(images, ((0, 0), (0, -height % patch), (0, -width % patch), (0, 0)))
    rows, columns = images.shape[1] // patch, images.shape[2] // patch
    bands = ops.reshape(images, (-1, patch, columns, patch * channels))
    return ops.reshape(ops.swapaxes(bands, 1, 2), (-1, rows, columns, patch * patch * channels))


def unpatchify(patches: Tensor, patch: int) -> Tensor:
    _, rows, columns, values = patches.shape
    bands = ops.swapaxes(ops.reshape(patches, (-1, columns, patch, values // patch)), 1, 2)
    return ops.reshape(bands, (-1, rows * patch, columns * patch, values // patch**2))
