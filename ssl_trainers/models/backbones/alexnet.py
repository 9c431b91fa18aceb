"""`alexnet` is LCI's AlexNet, with batch norm. `alexnet-lrn` is that of spot-artifacts, with a
local response norm after each pool, and batch norm in conv5 alone.

A pool opens the next stage, so that each map is tapped before it is pooled.
"""

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer
from ssl_trainers.utils.deferred import keras

_IMAGENET_MEANS = (123.68, 116.78, 103.94)
_LAYOUT = {  # filters, kernel, stride, groups
    "conv1": (96, 11, 4, 1),
    "conv2": (256, 5, 1, 2),
    "conv3": (384, 3, 1, 1),
    "conv4": (384, 3, 1, 2),
    "conv5": (256, 3, 1, 2),
}
_POOLED = ("conv2", "conv3")


class AlexNet(Backbone):
    names = ("alexnet", "alexnet-lrn")
    layers = tuple(_LAYOUT)
    stride = 16
    classifier_units = (4096, 4096)

    def stages(self, channels: int) -> list[Layer]:
        means = _IMAGENET_MEANS if channels == 3 else (sum(_IMAGENET_MEANS) / 3,) * channels
        before = {name: [models.MaxPool(3, 2, "same")] for name in _POOLED}
        before["conv1"] = [keras.layers.Rescaling(127.5, [127.5 - mean for mean in means])]
        return [self._stage(name, *before.get(name, [])) for name in self.layers]

    def _stage(self, name: str, *before: Layer) -> Layer:
        filters, kernel, stride, groups = _LAYOUT[name]
        shape = self.scaled(filters), kernel, stride
        conv = models.GroupedConv if groups > 1 else models.Conv2D
        initializer = keras.initializers.TruncatedNormal(stddev=0.01)
        options = {"groups": groups, "kernel_initializer": initializer}
        if self.config.model == "alexnet":
            return models.conv_block(name, *shape, conv=conv, before=before, **options)
        layers = [*before, models.LocalResponseNorm()] if name in _POOLED else list(before)
        bias = {"use_bias": name != "conv5", "bias_initializer": keras.initializers.Constant(0.1)}
        layers.append(conv(*shape, "same", name="conv", **bias, **options))
        if name == "conv5":
            layers.append(models.BatchNorm(scale=False, name="norm"))
        return keras.Sequential([*layers, keras.layers.ReLU()], name=name)
