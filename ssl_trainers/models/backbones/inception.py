"""`inception-v3` follows tf-slim: batch norm has no scale, and average pools ignore padding."""

from functools import partial

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer
from ssl_trainers.models.backbones.inception_layout import (
    AVERAGE_POOL,
    BLOCKS,
    MAX_POOL,
    STEMS,
    Block,
    Unit,
    run_block,
    stage_of,
    units_of,
)
from ssl_trainers.models.backbones.weight_table import NORM_VARIABLES, WeightTable, slim_names
from ssl_trainers.utils.deferred import Tensor, keras

# tf-slim names these convolutions against its own rule.
_IRREGULAR_IN_SLIM = {
    "Mixed_5c_branch5x5_1": "Conv2d_0b_1x1",
    "Mixed_5c_branch5x5_2": "Conv_1_0c_5x5",
    "Mixed_6a_branch3x3": "Conv2d_1a_1x1",
    "Mixed_6a_branch3x3dbl_3": "Conv2d_1a_1x1",
    "Mixed_7b_branch3x3_2b": "Conv2d_0b_3x1",
}


class InceptionV3(Backbone):
    names = ("inception-v3",)
    stride = 32
    least_side = 75  # because its convolutions do not pad
    pretrained_side = 299
    trims_borders = True

    def stages(self, channels: int) -> list[Layer]:
        # Each stage lists its blocks, with the prefix of their layers' names.
        layout: dict[str, list[tuple[str, Block]]] = {
            "conv1": [("", [STEMS[0]])],
            "conv2": [("", [STEMS[1]])],
            "conv3": [("", [[MAX_POOL]])],
        }
        for name, block in BLOCKS.items():
            layout.setdefault(stage_of(name), []).append((f"{name}_", block))
        stages = []
        for stage, blocks in layout.items():
            x = inputs = keras.Input((None, None, channels))
            for prefix, block in blocks:
                pools = keras.layers.AveragePooling2D(3, 1, "same"), models.MaxPool(3, 2)
                x = run_block(block, x, partial(self._unit, prefix), *pools)
            stages.append(keras.Model(inputs, x, name=stage))
            channels = x.shape[-1]
        return stages

    def _unit(self, prefix: str, unit: Unit, x: Tensor) -> Tensor:
        shape = self.scaled(unit.filters), unit.kernel, unit.stride
        norm = partial(models.BatchNorm, momentum=0.9, scale=False)
        padding = "same" if unit.padded else "valid"
        return models.conv_block(prefix + unit.name, *shape, norm=norm, padding=padding)(x)

    def weight_tables(self) -> list[WeightTable]:
        scopes = {f"conv{n}/{u.name}": u.name for n in (1, 2) for u in units_of(STEMS[n - 1])}
        for block, branches in BLOCKS.items():
            for number, branch in enumerate(branches):
                # Slim tags a branch's steps, pools included, as 0a, 0b, ..., and stride 2 as 1a.
                first = 1 if AVERAGE_POOL in branch else 0
                for place, unit in enumerate(units_of(branch), first):
                    tag = "1a" if unit.stride > 1 else f"0{'abcde'[place]}"
                    ours = f"{block}_{unit.name}"
                    usual = "Conv2d_{}_{}x{}".format(tag, *unit.kernel)
                    theirs = _IRREGULAR_IN_SLIM.get(ours, usual)
                    scopes[f"{stage_of(block)}/{ours}"] = f"{block}/Branch_{number}/{theirs}"
        names = slim_names("InceptionV3", scopes, norm=NORM_VARIABLES[1:])  # without gamma
        return [WeightTable("slim", "InceptionV3", names, 32, {"input_scaling": "signed"})]
