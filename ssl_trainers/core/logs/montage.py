"""A montage shows many small pictures as one."""

import numpy as np


def image_montage(images: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Lay out the first rows × columns images row by row, without gaps. Blanks are zero."""
    _, height, width, channels = images.shape
    cells = np.zeros((rows * columns, height, width, channels), images.dtype)
    cells[: len(images)] = images[: len(cells)]
    grid = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, channels)


def filter_montage(kernel: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Draw a kernel [h, w, in, out] as framed, stretched uint8 tiles, column by column."""
    shown = [0, 1, 2] if kernel.shape[2] >= 3 else [0, 0, 0]
    filters = np.moveaxis(kernel, -1, 0)[: rows * columns, ..., shown]
    filters = np.where(np.isfinite(filters), filters, 0)  # The run may just have diverged.
    low = filters.min(axis=(1, 2, 3), keepdims=True)
    spread = filters.max(axis=(1, 2, 3), keepdims=True) - low
    stretched = (filters - low) / np.where(spread > 0, spread, 1)
    framed = np.pad(stretched, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=1)
    transposed = image_montage(framed.swapaxes(1, 2), columns, rows)
    return np.rint(255 * transposed.swapaxes(0, 1)).astype(np.uint8)


def to_bytes(images: np.ndarray, black: float = -1.0, white: float = 1.0) -> np.ndarray:
    scaled = (np.nan_to_num(images.astype(np.float32)) - black) * (255 / (white - black))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)
