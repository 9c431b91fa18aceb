"""`encoder5` and its decoder form the autoencoder of Jenni and Favaro's spot-artifacts."""

from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, scaled
from ssl_trainers.utils.deferred import keras

_SLOPE = 0.2
_LAYOUT = (32, 3, 1), (64, 2, 2), (128, 2, 2), (256, 2, 2), (512, 2, 2)  # filters, kernel, stride


class Encoder5(Backbone):
    names = ("encoder5",)
    stride = 16

    def stages(self, channels: int) -> list[Layer]:
        return [
            autoencoder_block(name, self.scaled(filters), kernel, stride)
            for name, (filters, kernel, stride) in zip(self.layers, _LAYOUT, strict=True)
        ]


def decoder(code_shape: tuple[int, ...], stride: int, channels: int, width: float) -> Layer:
    """Build the network from a code [h, w, c] to an image `stride` times as large, in [-1, 1]."""
    doublings = stride.bit_length() - 1
    stages = [
        autoencoder_block(
            f"up{n}", scaled(32 << (doublings - n), width), 3, before=(models.DoubleSize(),)
        )
        for n in range(1, doublings + 1)
    ]
    to_image = models.Conv2D(
        channels, 3, padding="same", kernel_initializer=autoencoder_initializer(), name="to_image"
    )
    squash = keras.layers.Activation("tanh", dtype="float32")
    return keras.Sequential([keras.Input(code_shape), *stages, to_image, squash], name="decoder")


def autoencoder_block(name: str, *shape: int, **options: Any) -> Layer:
    """Build a `conv_block` with the paper's slope and initializer."""
    options["kernel_initializer"] = autoencoder_initializer()
    return models.conv_block(name, *shape, slope=_SLOPE, **options)


def autoencoder_initializer() -> Any:
    return keras.initializers.VarianceScaling(2.0, "fan_avg", "truncated_normal")
