"""`mobilenet` follows Howard et al., "MobileNets", 2017, with tf-slim's padding."""

from functools import partial

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer
from ssl_trainers.models.backbones.weight_table import WeightTable, slim_names
from ssl_trainers.utils.deferred import keras

_STAGES = {  # the channels of the separable units; all stages but conv1 start by halving
    "conv1": (64,),
    "conv2": (128, 128),
    "conv3": (256, 256),
    "conv4": (512,) * 6,
    "conv5": (1024, 1024),
}


class MobileNet(Backbone):
    names = ("mobilenet",)
    layers = tuple(_STAGES)
    stride = 32

    def stages(self, channels: int) -> list[Layer]:
        options = {"padding": "same", "use_bias": False, "name": "conv"}
        conv = partial(models.Conv2D, **options)
        stages = []
        for name, units in _STAGES.items():
            blocks = [_block("stem", conv(self.scaled(32), 3, 2))] if name == "conv1" else []
            for unit, filters in enumerate(units, 1):
                stride = 2 if name != "conv1" and unit == 1 else 1
                depthwise = models.DepthwiseConv2D(3, stride, **options)
                # A run looks up the initializer under the name of the variable.
                depthwise.kernel_initializer = depthwise.depthwise_initializer
                blocks.append(_block(f"depthwise{unit}", depthwise))
                blocks.append(_block(f"pointwise{unit}", conv(self.scaled(filters), 1)))
            stages.append(keras.Sequential(blocks, name=name))
        return stages

    def weight_tables(self) -> list[WeightTable]:
        units = [(stage, n) for stage in _STAGES for n in range(1, len(_STAGES[stage]) + 1)]
        scopes = {"conv1/stem": "Conv2d_0"} | {
            f"{stage}/{kind}{unit}": f"Conv2d_{number}_{kind}"
            for number, (stage, unit) in enumerate(units, 1)
            for kind in ("depthwise", "pointwise")
        }
        names = slim_names("MobilenetV1", scopes)
        return [WeightTable("slim", "MobilenetV1", names, 32, {"input_scaling": "signed"})]


def _block(name: str, conv: Layer) -> Layer:
    layers = [conv, models.BatchNorm(momentum=0.9, name="norm"), keras.layers.ReLU(max_value=6)]
    return models.ConvBlock(layers, name=name)
