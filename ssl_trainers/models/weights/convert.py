"""These functions find the backbone that a file of weights is for, and convert its variables."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ssl_trainers.models.backbones.base import Backbone
from ssl_trainers.models.backbones.weight_table import Arrays, Description, UnknownNetwork
from ssl_trainers.models.catalog import BACKBONES, FAMILIES, Architecture

_IMPORTING = [family for family in FAMILIES if family.title]
SUPPORTED = "; ".join(family.title for family in _IMPORTING)


class Converted(NamedTuple):
    architecture: Architecture
    weights: dict[str, np.ndarray]  # by our names, such as backbone/conv1/conv/kernel
    interpolation: str | None = None  # by which its images were resized, unless bilinear

    @property
    def channels(self) -> int:
        """Return the channels of the images that the weights were trained on."""
        return next(iter(self.weights.values())).shape[2]


def families_for(description: Description) -> list[type[Backbone]]:
    """List the families that config.json allows. This needs no weights, so it refuses quickly."""
    if not (name := description.get("architecture") or description.get("model_type")):
        return _IMPORTING
    # Some variants have the very same shapes, and would silently give wrong features.
    if found := [family for family in _IMPORTING if re.fullmatch(family.library_names, name)]:
        return found
    raise UnknownNetwork(f"{name} is no network that we build")


def convert_pytorch(stored: Arrays, description: Description) -> Converted:
    """Convert timm's or transformers' variables, which get ImageNet's input scaling for now."""
    for family in families_for(description):
        if found := family.imported(stored, description):
            network = replace(Architecture(**vars(found.config)), input_scaling="imagenet")
            return Converted(network, _in_backbone(found.weights))
    raise UnknownNetwork("its variables are those of no network that we build")


def convert_slim(names: Collection[str], read: Callable[[str], np.ndarray]) -> Converted:
    """Convert a tf-slim checkpoint, whose outermost scope names its network."""
    tables = {
        table.network: (model, table)
        for model in BACKBONES
        for table in Architecture(model).family.weight_tables()
        if table.format == "slim"
    }
    roots = {name.partition("/")[0] for name in names} & set(tables)
    if len(roots) != 1:
        raise UnknownNetwork(f"it must hold exactly one of {', '.join(tables)}")
    model, table = tables[roots.pop()]
    wanted = dict.fromkeys(table.names.values())
    if missing := [name for name in wanted if name not in names]:
        raise UnknownNetwork(f"it lacks {missing[0]}")
    scales = {name.replace("BatchNorm/beta", "BatchNorm/gamma") for name in wanted}
    if any(name in names for name in scales.difference(wanted)):
        raise UnknownNetwork("its batch norms have a scale, which slim's usual ones lack")
    weights = _in_backbone(table.imported(read))
    width = next(iter(weights.values())).shape[-1] / table.stem_channels
    return Converted(Architecture(model, width, **table.settings), weights)


def _in_backbone(weights: Arrays) -> dict[str, np.ndarray]:
    return {f"backbone/{name}": values for name, values in weights.items()}
