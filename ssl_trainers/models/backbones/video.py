"""Backbones for clips [B, T, H, W, C], with the outputs conv1, conv2, ... and `features`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np

from ssl_trainers.models.catalog import FEATURES, Architecture
from ssl_trainers.models.layers import BatchNorm, conv_block, scaled
from ssl_trainers.models.video_layers import ColourAndChange, Conv3D, MaxPool3D
from ssl_trainers.utils.deferred import Tensor

Triple = tuple[int, int, int]  # time, height, width

_C3D = {  # the convolutions of each stage, and the units of both dense layers
    "c3d": ([[64], [128], [256], [256], [256]], 2048),
    "c3d-large": ([[64], [128], [256, 256], [512, 512], [512, 512]], 4096),
}
_IN_SPACE: Triple = (1, 2, 2)
_EVERYWHERE: Triple = (2, 2, 2)
_RESIDUAL_NORM = partial(BatchNorm, epsilon=1e-5)


def video_backbone(architecture: Architecture, shape: Sequence[int]) -> keras.Model:
    """For clips of one `shape`. C3D's features are its last pooled map, the others' its mean."""
    model, width = architecture.model, architecture.width
    summary = [keras.layers.GlobalAveragePooling3D(dtype="float32")]
    if model in _C3D:
        stages = _c3d_stages(_C3D[model][0], width)
        summary = [MaxPool3D(2, padding="same"), keras.layers.Flatten(dtype="float32")]
    elif model == "motion4":
        stages = _motion4_stages(width)
    else:
        stages = _residual_stages(width, factorised=model == "r2plus1d18")
    x = clips = keras.Input(shape)
    outputs = {}
    for stage in stages:
        x = outputs[stage.name] = stage(x)
    outputs[FEATURES] = keras.Sequential(summary, name="summary")(x)
    return keras.Model(clips, outputs, name="backbone")


def video_neck(architecture: Architecture, features: int) -> keras.Model | None:
    """What lies between the features and the last dense layer, and is kept for fine-tuning."""
    layers = []
    if architecture.model in _C3D:
        units = scaled(_C3D[architecture.model][1], architecture.width)
        for number in (1, 2):
            dense = keras.layers.Dense(units, use_bias=False, name=f"dense{number}")
            layers += [dense, BatchNorm(name=f"norm{number}"), keras.layers.ReLU()]
    elif architecture.model == "r2plus1d18":
        layers.append(_RESIDUAL_NORM(name="norm"))
    return keras.Sequential([keras.Input((features,)), *layers], name="neck") if layers else None


def video_head(name: str, features: int, outputs: int) -> keras.Model:
    start = keras.initializers.RandomNormal(stddev=1e-3)
    logits = keras.layers.Dense(outputs, kernel_initializer=start, dtype="float32", name="logits")
    return keras.Sequential([keras.Input((features,)), logits], name=name)


def _motion4_stages(width: float) -> list[keras.Layer]:
    layout = [(16, _IN_SPACE), (32, _EVERYWHERE), (64, _EVERYWHERE), (128, _EVERYWHERE)]
    return [
        conv_block(
            f"conv{number}",
            scaled(filters, width),
            3,
            stride,
            conv=Conv3D,
            before=(ColourAndChange(dtype="float32"),) if number == 1 else (),
        )
        for number, (filters, stride) in enumerate(layout, 1)
    ]


def _c3d_stages(layout: list[list[int]], width: float) -> list[keras.Layer]:
    """A pool opens the next stage, so that each map is tapped before it is pooled."""
    stages = []
    for number, widths in enumerate(layout, 1):
        layers = [MaxPool3D(_IN_SPACE if number == 2 else 2, padding="same")] if number > 1 else []
        for name, filters in zip("ab", widths, strict=False):
            layers.append(conv_block(name, scaled(filters, width), 3, conv=Conv3D))
        stages.append(keras.Sequential(layers, name=f"conv{number}"))
    return stages


def _residual_stages(width: float, factorised: bool) -> list[keras.Layer]:
    """R(2+1)D-18 or R3D-18, whose stem and first two stages see single frames."""
    block = partial(conv_block, conv=_factorised if factorised else Conv3D, norm=_RESIDUAL_NORM)
    stages = [block("conv1", scaled(64, width), (3 if factorised else 1, 7, 7), _IN_SPACE)]
    for index in range(4):
        temporal = factorised or index >= 2
        stride = (1, 1, 1) if not index else _EVERYWHERE if temporal else _IN_SPACE
        unit = partial(_Unit, block, scaled(64 << index, width), (3 if temporal else 1, 3, 3))
        pool = [] if index or factorised else [MaxPool3D((1, 3, 3), _IN_SPACE)]
        layers = [*pool, unit(stride, name="unit1"), unit((1, 1, 1), name="unit2")]
        stages.append(keras.Sequential(layers, name=f"conv{index + 2}"))
    return stages


class _Unit(keras.layers.Layer):
    def __init__(
        self, block: Callable[..., Any], filters: int, kernel: Triple, stride: Triple, name: str
    ) -> None:
        super().__init__(name=name)
        first, second = block("a", filters, kernel, stride), block("b", filters, kernel, slope=None)
        self.branch = keras.Sequential([first, second], name="branch")
        self.shortcut = None
        if max(stride) > 1:
            options = {"slope": None, "conv": Conv3D}
            self.shortcut = block("shortcut", filters, 1, stride, **options)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        for path in filter(None, (self.branch, self.shortcut)):
            path.build(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        shortcut = self.shortcut(inputs, training=training) if self.shortcut else inputs
        return keras.ops.relu(shortcut + self.branch(inputs, training=training))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.branch.compute_output_shape(input_shape)


def _factorised(
    filters: int, kernel: Triple, stride: Any, name: str, **options: Any
) -> keras.Layer:
    """A convolution in space, a ReLU, and one in time that starts as the identity."""
    in_time, *in_space = (stride,) * 3 if isinstance(stride, int) else stride
    spatial = Conv3D(filters, (1, *kernel[1:]), (1, *in_space), name="spatial", **options)
    temporal = Conv3D(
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
