"""`convnet4` is the small reference backbone: four 3x3 convolutions with batch norm and ReLU."""

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, numbered

_LAYOUT = (32, 1), (64, 2), (128, 2), (256, 2)  # filters and stride


class ConvNet4(Backbone):
    names = ("convnet4",)
    layers = numbered("conv", 4)
    stride = 8
    gains_by_cpu_bfloat16 = True

    def stages(self, channels: int) -> list[Layer]:
        return [
            models.conv_block(name, self.scaled(filters), 3, stride)
            for name, (filters, stride) in zip(self.layers, _LAYOUT, strict=True)
        ]
