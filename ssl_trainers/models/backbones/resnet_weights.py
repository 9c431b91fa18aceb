"""These tables name a ResNet's variables as timm, transformers and tf-slim do."""

from collections.abc import Iterator

import numpy as np

from ssl_trainers.models.backbones.base import BackboneConfig, Imported, scaled
from ssl_trainers.models.backbones.weight_table import (
    NORM_VARIABLES,
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    NoCounterpart,
    UnknownNetwork,
    WeightTable,
    in_transformers,
    slim_names,
    timm_arguments,
    without_prefix,
)

SIZES = {  # the units in each stage, and whether they are bottlenecks
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
BOTTLENECK_EXPANSION = 4
_FILTERS = (64, 64, 128, 256, 512)  # of the stem and the four stages
_NORM_IN_PYTORCH = ("weight", "bias", "running_mean", "running_var")


def tables(model: str) -> list[WeightTable]:
    timm: dict[str, str] = {}
    transformers: dict[str, str] = {}
    slim = {}
    for ours, timm_conv, timm_norm, scope, slim_scope in _scopes(model):
        timm |= _pytorch_names(ours, timm_conv, timm_norm)
        transformers |= _pytorch_names(ours, f"{scope}.convolution", f"{scope}.normalization")
        slim[ours] = slim_scope
    found = [WeightTable("timm", model, timm), WeightTable("transformers", "resnet", transformers)]
    if SIZES[model][1]:  # slim has only the ResNets with bottlenecks
        root = model.replace("resnet", "resnet_v1_")
        settings = {"resnet_variant": "slim", "input_scaling": "vgg"}
        found.append(WeightTable("slim", root, slim_names(root, slim), 64, settings))
    return found


def read(stored: Arrays, description: Description) -> Imported | None:
    stored = without_prefix(stored, "resnet")
    convolutions = {name for name, values in stored.items() if values.ndim == 4}
    for model, table in ((size, one) for size in SIZES for one in tables(size)):
        if convolutions == {name for ours, name in table.names.items() if ours.endswith("/kernel")}:
            timm_arguments(description, "layers", act_layer="relu", global_pool="avg")
            moved = map(description.get, ("downsample_in_bottleneck", "downsample_in_first_stage"))
            if any(moved) or description.get("hidden_act", "relu") != "relu":
                raise UnknownNetwork("its strides or activations are not torchvision's")
            weights = table.imported(stored.__getitem__)
            return Imported(BackboneConfig(model, _width_of(weights), "torchvision"), weights)
    return None


def write(
    config: BackboneConfig, library: Library, weights: Arrays, head: Head | None
) -> Counterpart:
    if config.resnet_variant != "torchvision":
        raise NoCounterpart(
            f"its ResNets lack the stem or strides of --resnet-variant {config.resnet_variant}. "
            f"Train with --model {config.model} --resnet-variant torchvision"
        )
    (table,) = (table for table in tables(config.model) if table.format == library)
    variables, (depths, bottleneck) = table.exported(weights), SIZES[config.model]
    counters = [name.replace("running_mean", "num_batches_tracked") for name in variables]
    variables = dict.fromkeys(counters, np.zeros((), np.int64)) | variables
    stem, *filters = _filters_of(weights)
    if library == "timm":
        if (stem, *filters) != _FILTERS:
            raise NoCounterpart(
                "its ResNets have one width. Give --format transformers, or train with --width 1"
            )
        notes = {"first_conv": "conv1", "classifier": "fc"}
        description = {"architecture": table.network, "pretrained_cfg": notes}
        return Counterpart(description, variables | (head.named("fc") if head else {}))
    sizes = {
        "embedding_size": stem,
        "hidden_sizes": [n * (BOTTLENECK_EXPANSION if bottleneck else 1) for n in filters],
        "depths": list(depths),
        "layer_type": "bottleneck" if bottleneck else "basic",
    }
    on_top = head.named("classifier.1") if head else {}
    return in_transformers({"model_type": table.network, **sizes}, "ResNet", variables, on_top)


def _filters_of(weights: Arrays) -> list[int]:
    scopes = "conv1", *(f"conv{n}/unit1/a" for n in range(2, 6))
    return [weights[f"{scope}/conv/kernel"].shape[-1] for scope in scopes]


def _width_of(weights: Arrays) -> float:
    """Find a --width that gives every stage its channels, which are rounded to even numbers."""
    filters = np.array(found := _filters_of(weights))
    middle = (((filters - 1) / _FILTERS).max() + ((filters + 1) / _FILTERS).min()) / 2
    for width in (found[0] / _FILTERS[0], float(middle)):
        if [scaled(channels, width) for channels in _FILTERS] == found:
            return width
    raise UnknownNetwork("its channels are not in the usual proportions")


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
