"""The encoder and decoder of Jenni and Favaro's spot-artifacts autoencoder."""

import keras

from ssl_trainers.models.layers import DoubleSize, conv_block, scaled

_SLOPE = 0.2


def encoder_stages(width: float) -> list[keras.Layer]:
    layout = [(32, 3, 1), (64, 2, 2), (128, 2, 2), (256, 2, 2), (512, 2, 2)]
    return [
        autoencoder_block(f"conv{number}", scaled(filters, width), kernel, stride)
        for number, (filters, kernel, stride) in enumerate(layout, 1)
    ]


def decoder(code_shape: tuple[int, ...], stride: int, channels: int, width: float) -> keras.Model:
    """From a code [h, w, c] to an image `stride` times as large, in [-1, 1]."""
    doublings = stride.bit_length() - 1
    stages = [
        autoencoder_block(
            f"up{number}", scaled(32 << (doublings - number), width), 3, before=(DoubleSize(),)
        )
        for number in range(1, doublings + 1)
    ]
    to_image = keras.layers.Conv2D(
        channels, 3, padding="same", kernel_initializer=autoencoder_initializer(), name="to_image"
    )
    squash = keras.layers.Activation("tanh", dtype="float32")
    return keras.Sequential([keras.Input(code_shape), *stages, to_image, squash], name="decoder")


def autoencoder_block(
    name: str, filters: int, kernel: int, stride: int = 1, before: tuple[keras.Layer, ...] = ()
) -> keras.Layer:
    return conv_block(
        name,
        filters,
        kernel,
        stride,
        slope=_SLOPE,
        before=before,
        kernel_initializer=autoencoder_initializer(),
    )


def autoencoder_initializer() -> keras.Initializer:
    return keras.initializers.VarianceScaling(2.0, "fan_avg", "truncated_normal")
