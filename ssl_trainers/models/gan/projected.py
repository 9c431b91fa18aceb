"""These networks of Sauer et al., "Projected GANs Converge Faster", NeurIPS 2021, follow a frozen
backbone: fixed random layers mix its maps, and a small discriminator judges each of them.
"""

from collections.abc import Sequence

import keras
from keras import ops

from ssl_trainers.models.backbones.base import scaled
from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.doubling import DoubleSize
from ssl_trainers.models.layers import SpectralNorm
from ssl_trainers.utils.deferred import Tensor

_FINEST_CHANNELS, _LAST_CHANNELS, _LAST_SIDE = 64, 256, 4


def mixer(shapes: Sequence[Sequence[int]], width: float) -> keras.Model:
    """Build the layers that mix each map's channels, and then each map into the next finer one.

    They stay random. On unmixed maps, a discriminator attends to a few features alone.
    """
    maps = [keras.Input(shape) for shape in shapes]
    mixed: list[Tensor] = []
    for level, x in reversed(list(enumerate(maps))):
        filters = scaled(_FINEST_CHANNELS << level, width)
        x = _random_mixture(f"channels{level}", filters)(x)
        if mixed:
            coarser = _random_mixture(f"scales{level}", filters)(mixed[0])
            while coarser.shape[1] < x.shape[1] or coarser.shape[2] < x.shape[2]:
                coarser = DoubleSize()(coarser)
            x = x + coarser[:, : x.shape[1], : x.shape[2]]  # An odd side was rounded up.
        mixed.insert(0, x)
    return keras.Model(maps, mixed, name="mixer")


def map_discriminator(name: str, shape: Sequence[int], classes: int, width: float) -> keras.Model:
    """Build the network from a map to a few places' logits, and each class's addition to them.

    Its output is float32 [B, places, 1 + classes].
    """
    x = maps = keras.Input(shape)
    halvings = ((min(shape[:2]) - 1) // _LAST_SIDE).bit_length()
    for left in reversed(range(max(1, halvings))):
        filters = scaled(max(_LAST_CHANNELS >> left, _FINEST_CHANNELS // 2), width)
        conv = Conv2D(filters, *((4, 2) if halvings else (3, 1)), "same", name="conv")
        x = SpectralNorm(conv, name=f"conv{left}")(x)
        # The paper's batch norm would hide a tint that all samples of a batch share.
        x = keras.layers.GroupNormalization(groups=1, name=f"norm{left}")(x)
        x = keras.layers.LeakyReLU(0.2)(x)
    logits = SpectralNorm(Conv2D(1 + classes, 3, padding="same", name="conv"), name="logits")(x)
    logits = keras.layers.Reshape((-1, 1 + classes), dtype="float32")(logits)
    return keras.Model(maps, ops.cast(logits, "float32"), name=name)


def _random_mixture(name: str, filters: int) -> keras.Layer:
    return Conv2D(filters, 1, use_bias=False, kernel_initializer="lecun_normal", name=name)
