"""These functions find the backbone that a file of weights is for, and convert its variables."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.models.backbones.weight_table import Arrays, UnknownNetwork, WeightTable
from ssl_trainers.models.catalog import BACKBONES, Architecture


class Converted(NamedTuple):
    architecture: Architecture
    weights: dict[str, np.ndarray]  # by our names, such as backbone/conv1/conv/kernel


def convert_pytorch(stored: Arrays, description: Mapping[str, Any]) -> Converted:
    """Convert timm's or transformers' variables. `description` is config.json, or is empty."""
    tables = _tables("timm", "transformers")
    for model, table in tables:
        # In a file that also holds a classifier, transformers prefixes the backbone's names.
        own = {name.removeprefix(f"{table.network}."): values for name, values in stored.items()}
        if table.matches(own, description):
            return _converted(model, table, own.__getitem__)
    titles = dict.fromkeys(table.title for _, table in tables)
    raise UnknownNetwork(f"it is not {', nor '.join(titles)}")


def convert_slim(names: Collection[str], read: Callable[[str], np.ndarray]) -> Converted:
    """Convert a tf-slim checkpoint, whose outermost scope names its network."""
    tables = {table.network: (model, table) for model, table in _tables("slim")}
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
    return _converted(model, table, read)


def _tables(*formats: str) -> list[tuple[str, WeightTable]]:
    return [
        (model, table)
        for model in BACKBONES
        for table in Architecture(model).family.weight_tables()
        if table.format in formats
    ]


def _converted(model: str, table: WeightTable, read: Callable[[str], np.ndarray]) -> Converted:
    weights = {f"backbone/{name}": values for name, values in table.imported(read).items()}
    width = next(iter(weights.values())).shape[-1] / table.stem_channels
    return Converted(Architecture(model, width, **table.settings), weights)
