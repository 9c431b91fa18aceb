"""These functions build a backbone as a Keras model, whose outputs are its maps and `features`."""

from collections.abc import Sequence
from typing import Any, cast

import keras

from ssl_trainers.models.backbones.base import FEATURES
from ssl_trainers.models.backbones.input_scaling import InputScaling
from ssl_trainers.models.backbones.own_layer import OwnLayer
from ssl_trainers.models.backbones.video import VideoBackbone
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.utils.errors import UserError


def backbone(
    architecture: Architecture, channels: int, name: str = "backbone", config: Any = None
) -> keras.Model:
    """Build a model of images in [-1, 1], of any size. A user's function is given `config`."""
    family = architecture.family
    if isinstance(family, OwnLayer):
        family = OwnLayer(config)
    images = keras.Input((None, None, channels))
    x = InputScaling(architecture.input_scaling)(images) if architecture.input_scaling else images
    if list(outputs := family.outputs(x)) != (declared := [*family.layers, FEATURES]):
        raise UserError(
            f"--model {architecture.model} gives {', '.join(outputs)}, but declares "
            f"{', '.join(declared)}. Name each of its stages as in its `layers`."
        )
    return keras.Model(images, outputs, name=name)


def video_backbone(architecture: Architecture, shape: Sequence[int]) -> keras.Model:
    """Build a model of clips that all have the `shape` [T, H, W, C]."""
    clips = keras.Input(shape)
    return keras.Model(clips, architecture.family.outputs(clips), name="backbone")


def video_neck(architecture: Architecture, features: int) -> keras.Model | None:
    layers = cast(VideoBackbone, architecture.family).neck()
    return keras.Sequential([keras.Input((features,)), *layers], name="neck") if layers else None
