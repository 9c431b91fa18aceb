"""ResNets under the names of timm and torchvision, or of transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_trainers.models.catalog import RESNETS, Architecture
from ssl_trainers.models.weights.common import (
    NORM_VARIABLES,
    Converted,
    ResNetConv,
    UnknownNetwork,
    block_variables,
    resnet_convs,
)

_NORM_NAMES = ("weight", "bias", "running_mean", "running_var")
_PLAIN = f"a plain ResNet ({', '.join(RESNETS)})"


def convert_resnet(stored: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> Converted:
    """`description` is the model's config.json, which may be empty."""
    _require_usual(description)
    stored = {name.removeprefix("resnet."): values for name, values in stored.items()}
    scopes_of = _in_timm if "conv1.weight" in stored else _in_transformers
    convolutions = {name for name, values in stored.items() if values.ndim == 4}
    for model in RESNETS:
        scopes = {conv.scope: scopes_of(conv) for conv in resnet_convs(model)}
        scopes["conv1"] = scopes_of(None)
        if convolutions == {f"{conv}.weight" for conv, _ in scopes.values()}:
            break
    else:
        raise UnknownNetwork(f"it is not {_PLAIN}, nor DINOv2")
    weights: dict[str, np.ndarray] = {}
    for scope, (conv, norm) in scopes.items():
        statistics = (stored[f"{norm}.{name}"] for name in _NORM_NAMES)
        kernel = stored[f"{conv}.weight"].transpose(2, 3, 1, 0)  # from [out, in, h, w]
        weights |= block_variables(
            scope, kernel, **dict(zip(NORM_VARIABLES, statistics, strict=True))
        )
    width = weights["backbone/conv1/conv/kernel"].shape[-1] / 64
    return Converted(Architecture(model, width, "torchvision", input_scaling="imagenet"), weights)


def _require_usual(description: Mapping[str, Any]) -> None:
    """Some variants have the very same shapes, and would silently give wrong features."""
    if (name := description.get("architecture", "resnet50")) not in RESNETS:
        raise UnknownNetwork(f"{name} is not {_PLAIN}")
    moved = description.get("downsample_in_bottleneck") or description.get(
        "downsample_in_first_stage"
    )
    if moved or description.get("hidden_act", "relu") != "relu":
        raise UnknownNetwork("its strides or activations are not torchvision's")


def _in_timm(conv: ResNetConv | None) -> tuple[str, str]:
    """The scopes of a convolution and of its batch norm; None is the stem."""
    if conv is None:
        return "conv1", "bn1"
    unit = f"layer{conv.stage + 1}.{conv.unit}"
    if conv.position is None:
        return f"{unit}.downsample.0", f"{unit}.downsample.1"
    return f"{unit}.conv{conv.position + 1}", f"{unit}.bn{conv.position + 1}"


def _in_transformers(conv: ResNetConv | None) -> tuple[str, str]:
    scope = "embedder.embedder"
    if conv is not None:
        layer = "shortcut" if conv.position is None else f"layer.{conv.position}"
        scope = f"encoder.stages.{conv.stage}.layers.{conv.unit}.{layer}"
    return f"{scope}.convolution", f"{scope}.normalization"
