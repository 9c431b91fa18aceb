"""Inception-v3 as tf-slim trains it: batch norm has no scale, and means ignore the padding."""

from functools import partial

import keras

from ssl_trainers.models.backbones.inception_layout import (
    BLOCKS,
    HALVING_MAX,
    STEMS,
    Block,
    Unit,
    run_block,
    stage_of,
)
from ssl_trainers.models.layers import BatchNorm, conv_block, scaled
from ssl_trainers.utils.deferred import Tensor


def inception_stages(channels: int, width: float) -> list[keras.Layer]:
    layout: dict[str, list[tuple[str, Block]]] = {
        "conv1": [("", [STEMS[0]])],
        "conv2": [("", [STEMS[1]])],
        "conv3": [("", [[HALVING_MAX]])],
    }
    for name, block in BLOCKS.items():
        layout.setdefault(stage_of(name), []).append((f"{name}_", block))

    def unit(prefix: str, each: Unit, x: Tensor) -> Tensor:
        return conv_block(
            prefix + each.name,
            scaled(each.filters, width),
            each.kernel,
            each.stride,
            norm=partial(BatchNorm, momentum=0.9, scale=False),
            padding="same" if each.padded else "valid",
        )(x)

    def mean(x: Tensor) -> Tensor:
        return keras.layers.AveragePooling2D(3, 1, "same")(x)

    stages = []
    for stage, blocks in layout.items():
        x = inputs = keras.Input((None, None, channels))
        for prefix, block in blocks:
            x = run_block(block, x, partial(unit, prefix), mean)
        stages.append(keras.Model(inputs, x, name=stage))
        channels = x.shape[-1]
    return stages
