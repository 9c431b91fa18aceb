"""`inception-small` is the network of Zhang et al., "Understanding Deep Learning Requires
Rethinking Generalization", ICLR 2017, as "Deep Bilevel Learning" uses it.
"""

from functools import partial

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, numbered
from ssl_trainers.utils.deferred import keras

# For conv2 to conv4: the channels of each mix's 1x1 and 3x3 halves, then of the halving, if any.
_STAGES = (
    (((32, 32), (32, 48)), 80),
    (((112, 48), (96, 64), (80, 80), (48, 96)), 96),
    (((176, 160), (176, 160)), 0),
)


class SmallInception(Backbone):
    names = ("inception-small",)
    layers = numbered("conv", 4)
    stride = 4
    trims_borders = True

    def stages(self, channels: int) -> list[Layer]:
        conv = self._conv
        stages, channels = [conv("conv1", 96, 3, padding="valid")], self.scaled(96)
        for number, (mixes, halving) in enumerate(_STAGES, 2):
            x = inputs = keras.Input((None, None, channels))
            for n, (pointwise, wide) in enumerate(mixes, 1):
                halves = [conv(f"mix{n}_1x1", pointwise, 1)(x), conv(f"mix{n}_3x3", wide, 3)(x)]
                x = keras.layers.Concatenate()(halves)
            if halving:
                pooled = models.MaxPool(3, 2, "same")(x)
                x = keras.layers.Concatenate()([conv("down", halving, 3, 2)(x), pooled])
            stages.append(keras.Model(inputs, x, name=f"conv{number}"))
            channels = x.shape[-1]
        return stages

    def _conv(self, name: str, filters: int, *shape: int, padding: str = "same") -> Layer:
        norm = partial(models.BatchNorm, scale=False)
        return models.conv_block(
            name,
            self.scaled(filters),
            *shape,
            norm=norm,
            padding=padding,
            kernel_initializer="he_normal",
        )
