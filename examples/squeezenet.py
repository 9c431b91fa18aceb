"""A backbone of your own: a small SqueezeNet, whose layers `transfer` and `embed` can name.

cd examples
ssl-trainers train simclr --data PHOTOS --model squeezenet.SqueezeNet --out runs/squeeze
ssl-trainers embed runs/squeeze --data PHOTOS --layer fire2 --out fire2.h5
"""

import keras

from ssl_trainers import Backbone, BatchNorm, MaxPool


class SqueezeNet(Backbone):
    layers = ("stem", "fire1", "fire2", "fire3")
    stride = 8

    def stages(self, channels):
        stages = [conv("stem", self.scaled(32), 3)]
        channels = self.scaled(32)
        for name, filters in zip(self.layers[1:], (32, 64, 128), strict=True):
            stages.append(fire(name, channels, self.scaled(filters)))
            channels = 2 * self.scaled(filters)
        return stages


def fire(name, channels, filters):
    """Halve the map, squeeze its channels, and expand them by 1x1 and 3x3 convolutions."""
    inputs = keras.Input((None, None, channels))
    squeezed = conv("squeeze", filters // 2, 1)(MaxPool(3, 2, "same")(inputs))
    halves = [conv(f"expand{size}", filters, size)(squeezed) for size in (1, 3)]
    return keras.Model(inputs, keras.layers.Concatenate()(halves), name=name)


def conv(name, filters, size):
    layer = keras.layers.Conv2D(filters, size, padding="same", use_bias=False, name="conv")
    return keras.Sequential([layer, BatchNorm(name="norm"), keras.layers.ReLU()], name=name)
