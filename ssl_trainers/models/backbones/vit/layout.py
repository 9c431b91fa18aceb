"""A layout says all that the published vision transformers differ in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ssl_trainers.preprocess.resample import PILLOW_CUBIC, PYTORCH_CUBIC, resizing
from ssl_trainers.utils.deferred import Tensor, ops

ACTIVATIONS = ("gelu", "quick_gelu", "relu")
POOLINGS = ("token", "mean", "mean_then_norm")
_HEAD_CHANNELS = 64


@dataclass(frozen=True)
class Layout:
    """--width and --vit-patch give the first two fields, and --model-args may give the others."""

    channels: int
    patch: int
    depth: int = 12
    heads: int = 0  # 0 stands for one in 64 channels
    mlp_ratio: float = 4.0
    activation: str = "gelu"
    epsilon: float = 1e-6  # of the layer norms
    layer_scale: bool = False
    pre_norm: bool = False  # CLIP has a norm before its blocks, and no bias before that
    class_token: bool = True
    registers: int = 0
    grid: tuple[int, int] = (14, 14)  # the rows and columns of the learned positions
    antialias: bool = False  # in resizing them, as timm does
    pooling: str = "token"

    @property
    def head_count(self) -> int:
        return self.heads or math.gcd(self.channels, max(1, self.channels // _HEAD_CHANNELS))

    @property
    def hidden(self) -> int:
        """Return the channels inside an MLP."""
        return max(1, round(self.channels * self.mlp_ratio))

    def resizing(self, cells: Sequence[Tensor]) -> list[Tensor]:
        """Return the matrices [new, old] that resize the positions' rows and columns to `cells`."""
        cubic = PILLOW_CUBIC if self.antialias else PYTORCH_CUBIC
        return [
            resizing(old, new, old / ops.cast(new, "float32"), cubic, self.antialias)
            for old, new in zip(self.grid, cells, strict=True)
        ]


def usual_patch(side: int) -> int:
    """Return the patch size: a power of two from 2 to 16, for about eight patches per side."""
    return 2 ** min(max(round(math.log2(side / 8)), 1), 4)
