"""These families take clips [B, T, H, W, C]. Strides and kernels are (time, height, width)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, numbered
from ssl_trainers.utils.deferred import Tensor, keras

_C3D = {  # the convolutions of each stage, and the units of both dense layers
    "c3d": ([[64], [128], [256], [256], [256]], 2048),
    "c3d-large": ([[64], [128], [256, 256], [512, 512], [512, 512]], 4096),
}
_IN_SPACE, _EVERYWHERE = (1, 2, 2), (2, 2, 2)
_RESIDUAL_EPSILON = 1e-5


class VideoBackbone(Backbone):
    stride = 16

    def pooling(self) -> Layer:
        mean = keras.layers.GlobalAveragePooling3D(dtype="float32")
        return keras.Sequential([mean], name="summary")

    def neck(self) -> list[Layer]:
        """Build the layers between the features and the logits. Fine-tuning keeps them."""
        return []


class Motion4(VideoBackbone):
    names = ("motion4",)
    layers = numbered("conv", 4)

    def stages(self, channels: int) -> list[Layer]:
        block = partial(models.conv_block, conv=models.Conv3D)
        change = models.ColourAndChange(dtype="float32")
        return [
            block("conv1", self.scaled(16), 3, _IN_SPACE, before=(change,)),
            *(block(f"conv{n}", self.scaled(8 << n), 3, _EVERYWHERE) for n in (2, 3, 4)),
        ]


class C3D(VideoBackbone):
    names = tuple(_C3D)

    def stages(self, channels: int) -> list[Layer]:
        """A pool opens the next stage, so that each map is tapped before it is pooled."""
        stages = []
        for number, widths in enumerate(_C3D[self.config.model][0], 1):
            window = _IN_SPACE if number == 2 else 2
            layers = [models.MaxPool3D(window, padding="same")] if number > 1 else []
            for name, filters in zip("ab", widths, strict=False):
                layers.append(models.conv_block(name, self.scaled(filters), 3, conv=models.Conv3D))
            stages.append(keras.Sequential(layers, name=f"conv{number}"))
        return stages

    def pooling(self) -> Layer:
        layers = [models.MaxPool3D(2, padding="same"), keras.layers.Flatten(dtype="float32")]
        return keras.Sequential(layers, name="summary")

    def neck(self) -> list[Layer]:
        return models.dense_layers([self.scaled(_C3D[self.config.model][1])] * 2)


class VideoResNet(VideoBackbone):
    """R(2+1)D-18 factorises its convolutions. R3D-18 sees single frames up to its conv3."""

    names = ("r3d18", "r2plus1d18")

    def stages(self, channels: int) -> list[Layer]:
        factorised = self.config.model == "r2plus1d18"
        conv = _factorised if factorised else models.Conv3D
        norm = partial(models.BatchNorm, epsilon=_RESIDUAL_EPSILON)
        block = partial(models.conv_block, conv=conv, norm=norm)
        stages = [block("conv1", self.scaled(64), (3 if factorised else 1, 7, 7), _IN_SPACE)]
        for index in range(4):
            temporal = factorised or index >= 2
            stride = (1, 1, 1) if not index else _EVERYWHERE if temporal else _IN_SPACE
            kernel = 3 if temporal else 1, 3, 3
            unit = partial(models.ResidualUnit3D, block, self.scaled(64 << index), kernel)
            pool = [] if index or factorised else [models.MaxPool3D((1, 3, 3), _IN_SPACE)]
            layers = [*pool, unit(stride, name="unit1"), unit((1, 1, 1), name="unit2")]
            stages.append(keras.Sequential(layers, name=f"conv{index + 2}"))
        return stages

    def neck(self) -> list[Layer]:
        factorised = self.config.model == "r2plus1d18"
        return [models.BatchNorm(epsilon=_RESIDUAL_EPSILON, name="norm")] if factorised else []


def _factorised(filters: int, kernel: Any, stride: Any, name: str, **options: Any) -> Layer:
    """Build a convolution in space, a ReLU, and one in time that starts as the identity."""
    in_time, *in_space = (stride,) * 3 if isinstance(stride, int) else stride
    spatial = models.Conv3D(filters, (1, *kernel[1:]), (1, *in_space), name="spatial", **options)
    temporal = models.Conv3D(
        filters,
        (kernel[0], 1, 1),
        (in_time, 1, 1),
        "same",
        kernel_initializer=_centre_tap,
        name="temporal",
    )
    return keras.Sequential([spatial, keras.layers.ReLU(), temporal], name=name)


def _centre_tap(shape: Sequence[int], dtype: str | None = None) -> Tensor:
    kernel = np.zeros(shape, np.float32)
    kernel[shape[0] // 2, 0, 0] = np.eye(shape[-1])
    return keras.ops.convert_to_tensor(kernel, dtype)
