"""Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016.

Along an axis, m outputs of r taps are Aᵀ[(G·g) ⊙ (Bᵀ·d)], for a kernel g and a tile d of
n = m + r − 1 cells. That takes n multiplications in place of m·r, so a 3x3 kernel on tiles of 6x6
does a quarter of the work. A stride s counts as s times the channels, under a kernel of r/s taps.
"""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from ssl_trainers.models.windows import gathered, window_cells
from ssl_trainers.utils.deferred import Tensor

# Polynomials are evaluated here and at infinity. More points would cost float32 too many digits.
_POINTS = 0.0, 1.0, -1.0, 0.5, -2.0
# Moving a value through memory takes about as long as so many multiplications.
_COST_OF_A_WEIGHT, _COST_OF_A_CELL = 60, 20
_COST_OF_A_TRANSFORM = 2.5  # for each cell of a tile, on top of moving the value
_COST_OF_A_PREPARED_WEIGHT = 25  # Inference transforms its kernels only once.
_GREATEST_COST = 0.9  # as a share of the direct convolution's


def best_tile(
    kernel: Sequence[int], strides: Sequence[int], outputs: Sequence[int], trains: bool
) -> int | None:
    """Return the quickest n for a kernel and outputs [B, H, W] of these shapes, if any gains."""
    *window, channels, filters = kernel
    r, remainder = divmod(window[0], strides[0])
    if window != [window[0]] * 2 or strides[0] != strides[1] or remainder or r < 2:
        return None
    channels *= strides[0] ** 2
    per_weight = _COST_OF_A_WEIGHT if trains else _COST_OF_A_PREPARED_WEIGHT

    def cost(n: int) -> float:
        tiles = outputs[0] * math.prod(math.ceil(side / (n - r + 1)) for side in outputs[1:])
        moving = (_COST_OF_A_CELL + _COST_OF_A_TRANSFORM * n**2) * tiles * (channels + filters)
        return n**2 * ((tiles + per_weight) * channels * filters + moving)

    direct = (math.prod(outputs) + _COST_OF_A_WEIGHT) * math.prod(kernel)
    best = min(range(r + 1, len(_POINTS) + 2), key=cost, default=None)
    return best if best and cost(best) < _GREATEST_COST * direct else None


def convolve_tiles(
    maps: Tensor, kernel: Tensor, stride: int, taps: Sequence[np.ndarray], n: int
) -> Tensor:
    """Convolve float32 maps [B, H, W, C] in tiles of n by n. `taps` place the windows."""
    r, filters = kernel.shape[0] // stride, kernel.shape[-1]
    m, outputs = n - r + 1, (maps.shape[0], *map(len, taps))
    a_t, g, b_t = _transforms(m, r, stride)

    tile_taps = [own[::m, :1] + np.arange(n * stride) for own in taps]
    cells = window_cells(maps.shape, tile_taps).reshape(-1, n, stride, n, stride)
    d = gathered(maps, cells.transpose(1, 3, 0, 2, 4))
    v = ops.reshape(ops.matmul(b_t, ops.reshape(d, (n**2, -1))), (n**2, len(cells), -1))
    u = ops.reshape(ops.matmul(g, ops.reshape(kernel, (g.shape[1], -1))), (n**2, -1, filters))
    y = ops.matmul(a_t, ops.reshape(ops.matmul(v, u), (n**2, -1)))

    # The rows of y run over [m, m, B, tiles down, tiles across]. The last tiles may overhang.
    down, across = map(len, tile_taps)
    places = np.arange(m**2 * len(cells)).reshape(m, m, -1, down, across).transpose(2, 3, 0, 4, 1)
    places = places.reshape(-1, down * m, across * m)[:, : outputs[1], : outputs[2]]
    return ops.reshape(gathered(ops.reshape(y, (-1, filters)), places), (*outputs, filters))


def _transforms(m: int, r: int, stride: int) -> list[np.ndarray]:
    """Return Aᵀ, G and Bᵀ for both axes at once. G also puts the stride's phases last."""
    n = m + r - 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: n - 1], terms, increasing=True), np.eye(terms)[-1]])

    along_one = (
        evaluation(m).T,
        np.kron(evaluation(r), np.eye(stride)),
        np.linalg.inv(evaluation(n)).T,
    )
    a_t, g, b_t = (np.kron(matrix, matrix).astype(np.float32) for matrix in along_one)
    return [a_t, g.reshape(n, stride, n, stride, -1).swapaxes(1, 2).reshape(g.shape), b_t]
