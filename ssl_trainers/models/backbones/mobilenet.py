"""Howard et al., "MobileNets", 2017, with tf-slim's padding."""

from functools import partial

import keras

from ssl_trainers.models.catalog import MOBILENET_STAGES
from ssl_trainers.models.layers import BatchNorm, scaled


def mobilenet_stages(width: float) -> list[keras.Layer]:
    conv = partial(keras.layers.Conv2D, padding="same", use_bias=False, name="conv")
    depthwise = partial(keras.layers.DepthwiseConv2D, padding="same", use_bias=False, name="conv")
    stages = []
    for number, units in enumerate(MOBILENET_STAGES, 1):
        blocks = [_block("stem", conv(scaled(32, width), 3, 2))] if number == 1 else []
        for unit, channels in enumerate(units, 1):
            stride = 2 if number > 1 and unit == 1 else 1
            blocks.append(_block(f"depthwise{unit}", depthwise(3, stride)))
            blocks.append(_block(f"pointwise{unit}", conv(scaled(channels, width), 1)))
        stages.append(keras.Sequential(blocks, name=f"conv{number}"))
    return stages


def _block(name: str, conv: keras.Layer) -> keras.Layer:
    if isinstance(conv, keras.layers.DepthwiseConv2D):  # under the name that runs look up
        conv.kernel_initializer = conv.depthwise_initializer
    layers = [conv, BatchNorm(momentum=0.9, name="norm"), keras.layers.ReLU(max_value=6)]
    return keras.Sequential(layers, name=name)
