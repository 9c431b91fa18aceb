"""The small Inception network of Zhang et al., "Understanding Deep Learning Requires Rethinking
Generalization", ICLR 2017, as "Deep Bilevel Learning" uses it.
"""

from functools import partial
from typing import Any

import keras

from ssl_trainers.models.layers import BatchNorm, conv_block, scaled
from ssl_trainers.utils.deferred import Tensor

# For conv2 to conv4: the channels of each mix's 1x1 and 3x3 halves, then of the halving, if any.
_STAGES = (
    (((32, 32), (32, 48)), 80),
    (((112, 48), (96, 64), (80, 80), (48, 96)), 96),
    (((176, 160), (176, 160)), 0),
)


def small_inception_stages(width: float) -> list[keras.Layer]:
    def conv(
        name: str, filters: int, kernel: int, stride: int = 1, padding: str = "same"
    ) -> Tensor:
        options: dict[str, Any] = {
            "norm": partial(BatchNorm, scale=False),
            "kernel_initializer": "he_normal",
        }
        return conv_block(name, scaled(filters, width), kernel, stride, padding=padding, **options)

    stages, channels = [conv("conv1", 96, 3, padding="valid")], scaled(96, width)
    for number, (mixes, halving) in enumerate(_STAGES, 2):
        x = inputs = keras.Input((None, None, channels))
        for n, (pointwise, wide) in enumerate(mixes, 1):
            halves = [conv(f"mix{n}_1x1", pointwise, 1)(x), conv(f"mix{n}_3x3", wide, 3)(x)]
            x = keras.layers.Concatenate()(halves)
        if halving:
            pooled = keras.layers.MaxPooling2D(3, 2, "same")(x)
            x = keras.layers.Concatenate()([conv("down", halving, 3, 2)(x), pooled])
        stages.append(keras.Model(inputs, x, name=f"conv{number}"))
        channels = x.shape[-1]
    return stages
