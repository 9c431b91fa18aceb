"""A layout says all that the published vision transformers differ in."""

import math
from dataclasses import dataclass

import numpy as np

from ssl_trainers.preprocess.resample import bicubic_matrix

ACTIVATIONS = ("gelu", "quick_gelu", "relu")
POOLINGS = ("token", "mean", "mean_then_norm")
_HEAD_CHANNELS = 64
_CUBIC = -0.75  # PyTorch's coefficient, unless it antialiases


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

    def resizing(self, cells: tuple[int, ...]) -> list[np.ndarray]:
        """Return the matrices [new, old] that resize the positions' rows and columns to `cells`."""
        return list(map(bicubic_matrix if self.antialias else _plain_bicubic, self.grid, cells))


def usual_patch(side: int) -> int:
    """Return the patch size: a power of two from 2 to 16, for about eight patches per side."""
    return 2 ** min(max(round(math.log2(side / 8)), 1), 4)


def _plain_bicubic(old: int, new: int) -> np.ndarray:
    """Return PyTorch's bicubic resampling [new, old], which does not widen as it shrinks."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t, a = np.abs(taps - centres[:, None]), _CUBIC
    weights = np.where(t <= 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    is_tap = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (weights[..., None] * is_tap).sum(axis=1).astype(np.float32)
