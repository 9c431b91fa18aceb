"""Generators and discriminators in the styles of DCGAN and SN-GAN, at the papers' width 1."""

from collections.abc import Sequence

import keras
from keras.layers import Conv2D, Conv2DTranspose, Dense, LeakyReLU

from ssl_trainers.models.catalog import halvings_to_four
from ssl_trainers.models.layers import BatchNorm, SpectralNorm, conv_block, scaled

_FIRST_CHANNELS, _MOST_CHANNELS = 64, 1024


def generator(name: str, latent_size: int, shape: Sequence[int], width: float) -> keras.Model:
    """From a latent vector to an image [H, W, C] in [-1, 1]. Both sides are powers of two."""
    height, across, channels = shape
    doublings = halvings_to_four(min(height, across))
    seed = height >> doublings, across >> doublings, _channels(doublings, width)
    # On a 1×1 input, the paper's transposed 4×4 convolution is a dense layer.
    project = [
        Dense(seed[0] * seed[1] * seed[2], use_bias=False, name="dense", **_start()),
        keras.layers.Reshape(seed),
        BatchNorm(name="norm"),
        keras.layers.ReLU(),
    ]
    layers = [
        keras.Input((latent_size,)),
        keras.Sequential(project, name="project"),
        *(
            conv_block(
                f"up{n}", _channels(doublings - n, width), 4, 2, conv=Conv2DTranspose, **_start()
            )
            for n in range(1, doublings + 1)
        ),
        Conv2D(channels, 3, padding="same", name="to_image", **_start()),
        keras.layers.Activation("tanh", dtype="float32"),
    ]
    return keras.Sequential(layers, name=name)


def dcgan_stages(halvings: int, width: float) -> list[keras.Layer]:
    first = Conv2D(_channels(0, width), 3, padding="same", name="conv", **_start(), **_off_zero())
    return [
        keras.Sequential([first, LeakyReLU(0.2)], name="conv1"),
        *(
            conv_block(f"conv{level + 1}", _channels(level, width), 4, 2, slope=0.2, **_start())
            for level in range(1, halvings + 1)
        ),
    ]


def sngan_stages(halvings: int, width: float) -> list[keras.Layer]:
    stages = []
    for index in range(2 * halvings + 1):
        level, strided = divmod(index, 2)
        kernel, stride = (4, 2) if strided else (3, 1)
        conv = Conv2D(_channels(level, width), kernel, stride, "same", name="conv", **_off_zero())
        layers = [SpectralNorm(conv, name="spectral"), LeakyReLU(0.1)]
        stages.append(keras.Sequential(layers, name=f"conv{index + 1}"))
    return stages


def score_head(map_shape: Sequence[int], spectral: bool) -> keras.Model:
    """One float32 logit from a discriminator's whole last map."""
    score = Dense(1, dtype="float32", name="dense", **_start())
    if spectral:
        score = SpectralNorm(score, dtype="float32", name="spectral")
    return keras.Sequential([keras.Input(map_shape), keras.layers.Flatten(), score], name="score")


def _channels(level: int, width: float) -> int:
    """Level 0 is the image's own resolution."""
    return scaled(min(_FIRST_CHANNELS << level, _MOST_CHANNELS), width)


def _off_zero() -> dict[str, keras.Initializer]:
    """Blanked pixels would lie on the leaky ReLU's kink, where the engines' slopes differ."""
    return {"bias_initializer": keras.initializers.Constant(-1e-6)}


def _start() -> dict[str, keras.Initializer]:
    return {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.02)}
