"""tf-slim's resnet_v1_50, resnet_v1_101, resnet_v1_152, MobilenetV1 and InceptionV3."""

import re
from collections.abc import Callable, Collection

import numpy as np

from ssl_trainers.models.backbones.inception_layout import BLOCKS, STEMS, stage_of, units_of
from ssl_trainers.models.catalog import MOBILENET_STAGES, Architecture
from ssl_trainers.models.weights.common import (
    NORM_VARIABLES,
    Converted,
    UnknownNetwork,
    block_variables,
    resnet_convs,
)

_NETWORKS = {  # by slim's scope: our model, its input, and the first convolution's full width
    "resnet_v1_50": ("resnet50", "vgg", 64),
    "resnet_v1_101": ("resnet101", "vgg", 64),
    "resnet_v1_152": ("resnet152", "vgg", 64),
    "MobilenetV1": ("mobilenet", "signed", 32),
    "InceptionV3": ("inception-v3", "signed", 32),
}


def convert_slim(names: Collection[str], read: Callable[[str], np.ndarray]) -> Converted:
    roots = {name.partition("/")[0] for name in names} & set(_NETWORKS)
    if len(roots) != 1:
        raise UnknownNetwork(f"it must hold exactly one of {', '.join(_NETWORKS)}")
    (root,) = roots
    model, scaling, full_width = _NETWORKS[root]
    own = {name.removeprefix(f"{root}/") for name in names}
    norm = [name for name in NORM_VARIABLES if (model, name) != ("inception-v3", "gamma")]
    if model == "inception-v3":
        scopes = _inception_scopes(own)
        if any(name.endswith("/BatchNorm/gamma") for name in own):
            raise UnknownNetwork("its batch norms have a scale, which slim's usual ones lack")
    else:
        scopes = _mobilenet_scopes() if model == "mobilenet" else _resnet_scopes(model)

    def variable(name: str) -> np.ndarray:
        if name not in own:
            raise UnknownNetwork(f"it lacks {root}/{name}")
        return read(f"{root}/{name}")

    weights: dict[str, np.ndarray] = {}
    for ours, theirs in scopes.items():
        kernel = "depthwise_weights" if theirs.endswith("depthwise") else "weights"
        statistics = {name: variable(f"{theirs}/BatchNorm/{name}") for name in norm}
        weights |= block_variables(ours, variable(f"{theirs}/{kernel}"), **statistics)
    width = next(iter(weights.values())).shape[-1] / full_width
    variant = "slim" if model.startswith("resnet") else None
    return Converted(Architecture(model, width, variant, input_scaling=scaling), weights)


def _resnet_scopes(model: str) -> dict[str, str]:
    """Slim's scope for each of ours, from the first convolution on."""
    scopes = {"conv1": "conv1"}
    for conv in resnet_convs(model):
        name = "shortcut" if conv.position is None else f"conv{conv.position + 1}"
        scopes[conv.scope] = f"block{conv.stage + 1}/unit_{conv.unit + 1}/bottleneck_v1/{name}"
    return scopes


def _mobilenet_scopes() -> dict[str, str]:
    units = [
        (stage, unit)
        for stage, channels in enumerate(MOBILENET_STAGES, 1)
        for unit in range(1, len(channels) + 1)
    ]
    return {"conv1/stem": "Conv2d_0"} | {
        f"conv{stage}/{kind}{unit}": f"Conv2d_{number}_{kind}"
        for number, (stage, unit) in enumerate(units, 1)
        for kind in ("depthwise", "pointwise")
    }


def _inception_scopes(names: Collection[str]) -> dict[str, str]:
    """Slim's names are irregular, but the tags that end them, such as 0b_1x3, sort in order."""
    scopes = {
        f"conv{number}/{unit.name}": unit.name
        for number, stem in enumerate(STEMS, 1)
        for unit in units_of(stem)
    }
    for block, branches in BLOCKS.items():
        for number, branch in enumerate(branches):
            pattern = re.compile(rf"({block}/Branch_{number}/\w+_(\d[a-z]_\dx\d))/weights")
            found = sorted((m[2], m[1]) for name in names if (m := pattern.fullmatch(name)))
            if len(found) != len(units := units_of(branch)):
                raise UnknownNetwork(f"its {block}/Branch_{number} has {len(found)} convolutions")
            for unit, (_, scope) in zip(units, found, strict=True):
                scopes[f"{stage_of(block)}/{block}_{unit.name}"] = scope
    return scopes
