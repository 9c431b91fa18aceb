"""These decoders serve the side tasks that shape an identity's embedding."""

from collections.abc import Sequence

import keras

from ssl_trainers.models.backbones.base import scaled
from ssl_trainers.models.layers import BatchNorm, conv_block

_SEED_CHANNELS = 10


def image_decoder(name: str, dimensions: int, shape: Sequence[int], width: float) -> keras.Model:
    """Build the network from an embedding to an image whose sides are multiples of eight."""
    seed = shape[0] // 8, shape[1] // 8, _SEED_CHANNELS
    layers = [
        keras.Input((dimensions,)),
        keras.layers.Dense(seed[0] * seed[1] * seed[2], name="dense"),
        keras.layers.Reshape(seed),
    ]
    rounds = (scaled(64, width), "relu"), (scaled(32, width), "relu"), (shape[2], None)
    for number, (filters, activation) in enumerate(rounds, 1):
        conv = keras.layers.Conv2D(filters, 5, 1, "same", activation=activation, name=f"up{number}")
        layers += [keras.layers.UpSampling2D(), conv]
    return keras.Sequential(layers, name=name)


def map_decoder(name: str, channels: int, doublings: int, width: float) -> keras.Model:
    """The last doubling is linear, with no bias, which the batch norm of `map_head` would undo."""
    filters, transposed = scaled(64, width), keras.layers.Conv2DTranspose
    blocks = [conv_block(f"up{n}", filters, 3, 2, conv=transposed) for n in range(1, doublings)]
    last = transposed(filters, 3, 2, "same", use_bias=False, name=f"up{doublings}")
    return keras.Sequential([keras.Input((None, None, channels)), *blocks, last], name=name)


def map_head(name: str, maps: int, width: float) -> keras.Model:
    layers = [
        keras.Input((None, None, scaled(64, width))),
        keras.layers.Conv2D(maps, 1, use_bias=False, name="conv"),
        BatchNorm(name="norm"),
        keras.layers.Activation("sigmoid", dtype="float32"),
    ]
    return keras.Sequential(layers, name=name)
