"""`convnext` follows Liu et al., "A ConvNet for the 2020s", CVPR 2022. Its usual size is Tiny."""

from collections.abc import Mapping, Sequence
from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones import convnext_weights
from ssl_trainers.models.backbones.base import (
    Backbone,
    BackboneConfig,
    Imported,
    Layer,
    gentle_adam,
)
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    NoCounterpart,
    WeightTable,
)
from ssl_trainers.utils.deferred import keras

_CHANNELS = 96  # of the stem; each stage but the first doubles them
_USUAL = {"depths": [3, 3, 9, 3], "epsilon": 1e-6}  # The second is that of the last norm.


class ConvNeXt(Backbone):
    names = ("convnext",)
    title = "a ConvNeXt of the first version"
    library_names = "convnext(_(atto|femto|pico|nano|tiny|small|base|x?large))?"
    stride = 32

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        if config.input_scaling:  # as downloaded weights bring one
            self.least_default_side, self.fine_tuning = 4 * self.stride, gentle_adam(1e-4)

    def usual_args(self) -> Mapping[str, Any]:
        return _USUAL

    def stages(self, channels: int) -> list[Layer]:
        channels = self.scaled(_CHANNELS)
        stages = [[models.Conv2D(channels, 4, 4, name="conv"), _norm()]]
        for index, depth in enumerate(self.model_args["depths"]):
            wide = channels << index
            blocks = [models.ConvNeXtBlock(wide, name=f"block{n + 1}") for n in range(depth)]
            stages.append([*_halving(wide), *blocks] if index else blocks)
        stages[-1].append(models.PooledNorm(self.model_args["epsilon"], name="last_norm"))
        return [keras.Sequential(s, name=name) for s, name in zip(stages, self.layers, strict=True)]

    def weight_tables(self) -> list[WeightTable]:
        return convnext_weights.tables(self.model_args["depths"])

    @classmethod
    def imported(cls, stored: Arrays, description: Description) -> Imported | None:
        if not (found := convnext_weights.read(stored, description)):
            return None
        args, weights = found
        changed = {name: value for name, value in args.items() if value != _USUAL[name]}
        width = len(weights["conv1/conv/bias"]) / _CHANNELS
        return Imported(BackboneConfig("convnext", width, model_args=changed or None), weights)

    def counterpart(
        self, library: Library, weights: Arrays, size: Sequence[int], head: Head | None
    ) -> Counterpart:
        if min(size) < self.stride:
            raise NoCounterpart(f"its ConvNeXt needs {self.stride} px. Raise --image-size")
        return convnext_weights.write(library, weights, head, **self.model_args)


def _halving(channels: int) -> list[Layer]:
    return [_norm(), models.AtLeastCells(2), models.Conv2D(channels, 2, 2, name="conv")]


def _norm() -> Layer:
    return models.LayerNorm(epsilon=1e-6, name="norm")
