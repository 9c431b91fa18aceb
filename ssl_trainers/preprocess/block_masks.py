"""These masks follow Assran et al., "Self-Supervised Learning from Images with a Joint-Embedding
Predictive Architecture": a few blocks of patches are predicted from a context that avoids them.

A compiled step has fixed shapes, so the context and each block get a fixed number of patches.
"""

from typing import NamedTuple

import numpy as np

from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import Size
from ssl_trainers.utils.deferred import Tensor, ops

_TARGET_ASPECTS = 0.75, 1.5  # height over width
_CONTEXT_AREAS = 0.85, 1.0


class BlockMasks(NamedTuple):
    """Patches are named by their int32 position in the flattened grid."""

    context: Tensor  # [B, K]
    targets: Tensor  # [B, blocks, T]
    counted: Tensor  # [B, blocks, T]: zero where a patch only pads its block, or is in the context


def multi_block_masks(
    random: Random, grid: Size, blocks: int, areas: tuple[float, float], visible: int
) -> BlockMasks:
    """Draw target blocks whose shares of the `grid` lie in `areas`, and `visible` other patches.

    The context is drawn from one large block, less the targets. If that leaves too few, the rest
    of the image follows, and last the targets.
    """
    in_target = random_blocks(random, grid, blocks, areas, _TARGET_ASPECTS)
    in_context = random_blocks(random, grid, 1, _CONTEXT_AREAS, (1.0, 1.0))[:, 0]
    context = _best(in_context - 2 * ops.max(in_target, axis=1), visible, random)
    patches = grid[0] * grid[1]
    targets = _best(in_target, max(1, int(areas[1] * patches)), random)
    unseen = 1 - ops.sum(ops.one_hot(context, patches), axis=1, keepdims=True)
    counted = ops.sum(ops.one_hot(targets, patches) * (in_target * unseen)[:, :, None], axis=-1)
    return BlockMasks(context, targets, counted)


def random_blocks(
    random: Random, grid: Size, count: int, areas: tuple[float, float], aspects: tuple[float, float]
) -> Tensor:
    """Return [B, count, patches], one inside a rectangle. `aspects` are relative to the grid's."""
    patches = grid[0] * grid[1]
    area = ops.floor(random.uniform((count, 1), *areas) * patches) / patches
    aspect = random.uniform((count, 1), *aspects)
    shares = ops.sqrt(area * aspect), ops.sqrt(area / aspect)
    inside = 1.0
    for share, side, places in zip(shares, grid, np.indices(grid, np.float32), strict=True):
        length = ops.clip(ops.round(share * side), 1, side)
        offsets = places.ravel() - ops.floor(random.uniform((count, 1)) * (side - length + 1))
        inside *= ops.cast(ops.logical_and(offsets >= 0, offsets < length), "float32")
    return inside


def _best(ranks: Tensor, count: int, random: Random) -> Tensor:
    """Return the positions of the highest whole `ranks` along the last axis. Chance breaks ties."""
    return ops.top_k(ranks + random.uniform(tuple(ranks.shape[1:]), high=0.5), count)[1]
