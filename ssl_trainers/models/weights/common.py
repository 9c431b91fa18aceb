"""What all imports share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssl_trainers.models.catalog import RESNETS, Architecture

NORM_VARIABLES = ("gamma", "beta", "moving_mean", "moving_variance")


class UnknownNetwork(Exception):
    """The message says what is wrong with the weights, without naming their file."""


class Converted(NamedTuple):
    architecture: Architecture
    weights: dict[str, np.ndarray]  # by our names, such as backbone/conv1/conv/kernel


class ResNetConv(NamedTuple):
    stage: int  # from 0, as is the unit
    unit: int
    position: int | None  # in the unit's branch; None for its shortcut

    @property
    def scope(self) -> str:
        letter = "shortcut" if self.position is None else "abc"[self.position]
        return f"conv{self.stage + 2}/unit{self.unit + 1}/{letter}"


def resnet_convs(model: str) -> Iterator[ResNetConv]:
    """All but the stem."""
    depths, bottleneck = RESNETS[model]
    for stage, units in enumerate(depths):
        if stage or bottleneck:
            yield ResNetConv(stage, 0, None)
        for unit in range(units):
            yield from (ResNetConv(stage, unit, position) for position in range(2 + bottleneck))


def block_variables(scope: str, kernel: np.ndarray, **norm: np.ndarray) -> dict[str, np.ndarray]:
    named = {f"backbone/{scope}/norm/{name}": values for name, values in norm.items()}
    return {f"backbone/{scope}/conv/kernel": kernel} | named
