"""These tables name a ResNet's variables as timm, transformers and tf-slim do."""

from collections.abc import Iterator, Mapping
from typing import Any

from ssl_trainers.models.backbones.weight_table import (
    NORM_VARIABLES,
    Arrays,
    UnknownNetwork,
    WeightTable,
    slim_names,
)

SIZES = {  # the units in each stage, and whether they are bottlenecks
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_TITLE = f"a plain ResNet ({', '.join(SIZES)})"
_NORM_IN_PYTORCH = ("weight", "bias", "running_mean", "running_var")


def resnet_tables(model: str) -> list[WeightTable]:
    timm: dict[str, str] = {}
    transformers: dict[str, str] = {}
    slim = {}
    for ours, timm_conv, timm_norm, scope, slim_scope in _scopes(model):
        timm |= _pytorch_names(ours, timm_conv, timm_norm)
        transformers |= _pytorch_names(ours, f"{scope}.convolution", f"{scope}.normalization")
        slim[ours] = slim_scope
    settings = {"resnet_variant": "torchvision", "input_scaling": "imagenet"}
    tables: list[WeightTable] = [
        _PyTorchTable("timm", model, timm, 64, settings, _TITLE),
        _PyTorchTable("transformers", "resnet", transformers, 64, settings, _TITLE),
    ]
    if SIZES[model][1]:  # slim has only the ResNets with bottlenecks
        root = model.replace("resnet", "resnet_v1_")
        settings = {"resnet_variant": "slim", "input_scaling": "vgg"}
        tables.append(WeightTable("slim", root, slim_names(root, slim), 64, settings))
    return tables


class _PyTorchTable(WeightTable):
    def matches(self, stored: Arrays, description: Mapping[str, Any]) -> bool:
        if self.names["conv1/conv/kernel"] not in stored:
            return False
        # Some variants have the very same shapes, and would silently give wrong features.
        if (name := description.get("architecture", "resnet50")) not in SIZES:
            raise UnknownNetwork(f"{name} is not {_TITLE}")
        moved = map(description.get, ("downsample_in_bottleneck", "downsample_in_first_stage"))
        if any(moved) or description.get("hidden_act", "relu") != "relu":
            raise UnknownNetwork("its strides or activations are not torchvision's")
        kernels = {theirs for ours, theirs in self.names.items() if ours.endswith("/kernel")}
        return kernels == {name for name, values in stored.items() if values.ndim == 4}


def _scopes(model: str) -> Iterator[tuple[str, ...]]:
    """Yield each convolution's scope: ours, timm's and its norm's, transformers' and slim's."""
    yield "conv1", "conv1", "bn1", "embedder.embedder", "conv1"
    depths, bottleneck = SIZES[model]
    branch = [
        (a, f"conv{n}", f"bn{n}", f"layer.{n - 1}", f"conv{n}") for n, a in enumerate("abc", 1)
    ]
    shortcut = "shortcut", "downsample.0", "downsample.1", "shortcut", "shortcut"
    for stage, units in enumerate(depths):
        for unit in range(units):
            ours, timm = f"conv{stage + 2}/unit{unit + 1}/", f"layer{stage + 1}.{unit}."
            transformers = f"encoder.stages.{stage}.layers.{unit}."
            slim = f"block{stage + 1}/unit_{unit + 1}/bottleneck_v1/"
            projects = unit == 0 and (stage > 0 or bottleneck)
            for row in [shortcut] * projects + branch[: 2 + bottleneck]:
                yield tuple(map(str.__add__, (ours, timm, timm, transformers, slim), row))


def _pytorch_names(ours: str, conv: str, norm: str) -> dict[str, str]:
    pairs = zip(NORM_VARIABLES, _NORM_IN_PYTORCH, strict=True)
    statistics = {f"{ours}/norm/{name}": f"{norm}.{theirs}" for name, theirs in pairs}
    return {f"{ours}/conv/kernel": f"{conv}.weight"} | statistics
