"""A GAN adds DCGAN's generator and a score head to its backbone. Width 1 is the paper's."""

from collections.abc import Sequence

import keras
from keras.layers import Conv2D, Conv2DTranspose, Dense

from ssl_trainers.models.backbones.discriminators import channels_at, dcgan_initializer
from ssl_trainers.models.gan.sizes import doublings_to
from ssl_trainers.models.layers import BatchNorm, SpectralNorm, conv_block


def generator(name: str, latent_size: int, shape: Sequence[int], width: float) -> keras.Model:
    """Build the network from a latent vector to an image in [-1, 1]."""
    height, across, channels = shape
    doublings = doublings_to(height, across)
    seed = height >> doublings, across >> doublings, channels_at(doublings, width)
    # On a 1×1 input, the paper's transposed 4×4 convolution is a dense layer.
    project = [
        Dense(seed[0] * seed[1] * seed[2], use_bias=False, name="dense", **dcgan_initializer()),
        keras.layers.Reshape(seed),
        BatchNorm(name="norm"),
        keras.layers.ReLU(),
    ]
    layers = [keras.Input((latent_size,)), keras.Sequential(project, name="project")]
    for n in range(1, doublings + 1):
        filters = channels_at(doublings - n, width)
        layers.append(
            conv_block(f"up{n}", filters, 4, 2, conv=Conv2DTranspose, **dcgan_initializer())
        )
    layers += [
        Conv2D(channels, 3, padding="same", name="to_image", **dcgan_initializer()),
        keras.layers.Activation("tanh", dtype="float32"),
    ]
    return keras.Sequential(layers, name=name)


def score_head(map_shape: Sequence[int], classes: int, spectral: bool) -> keras.Model:
    """Build the layer from a discriminator's whole last map to float32 logits [B, 1 + classes]."""
    score = Dense(1 + classes, dtype="float32", name="dense", **dcgan_initializer())
    if spectral:
        score = SpectralNorm(score, dtype="float32", name="spectral")
    return keras.Sequential([keras.Input(map_shape), keras.layers.Flatten(), score], name="score")
