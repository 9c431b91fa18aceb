"""The two libraries' tables of a vision transformer share the handling of tokens and positions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssl_trainers.models.backbones.vit.layout import ACTIVATIONS, Layout
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    UnknownNetwork,
    WeightTable,
    layer_names,
)
from ssl_trainers.utils.deferred import ops

TOKEN, REGISTERS, POSITIONS = "patches/token", "patches/registers", "patches/positions"
_BLOCK = ("norm1", "query", "key", "value", "merge", "norm2", "expand", "contract")
_OPTIONAL = ("/query/bias", "/value/bias")  # Some networks lack them.


@dataclass(frozen=True, kw_only=True)
class TokenTable(WeightTable):
    """Our class token and registers include their positions, and we keep no biases of keys, which
    the softmax cancels. Both are exported as zeros, which gives the same features.
    """

    layout: Layout
    placed: int  # tokens that have a position of their own in an exported file

    def imported(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        weights, layout = super().imported(read), self.layout
        rows = weights[POSITIONS].reshape(-1, layout.channels)
        own, cells = np.split(rows, [len(rows) - math.prod(layout.grid)])
        own = np.pad(own, ((0, layout.class_token + layout.registers - len(own)), (0, 0)))
        if layout.class_token:
            weights[TOKEN] = weights[TOKEN].ravel() + own[0]
        if layout.registers:
            weights[REGISTERS] = weights[REGISTERS][0] + own[-layout.registers :]
        return weights | {POSITIONS: cells.reshape(*layout.grid, -1)}

    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        channels = self.layout.channels
        rows = np.pad(weights[POSITIONS].reshape(-1, channels), ((self.placed, 0), (0, 0)))
        weights = {**weights, POSITIONS: rows}
        tokens = weights.keys() & {TOKEN, REGISTERS, POSITIONS}
        return super().exported(weights | {n: weights[n].reshape(1, -1, channels) for n in tokens})


def variable_names(
    layout: Layout, ends: Mapping[str, str], blocks: str, layers: Sequence[str], scale: str = ""
) -> dict[str, str]:
    """Name every variable, given a library's names.

    `ends` has those outside the blocks. `layers` are a block's norm, query, key, value and output,
    and then its second norm and its MLP's two layers. `scale` has a place for its number.
    """
    names = layer_names({"patches/conv": ends["conv"]}) | {POSITIONS: ends["positions"]}
    if layout.pre_norm:
        del names["patches/conv/bias"]
        names |= layer_names({"patches/norm": ends["pre_norm"]})
    if layout.class_token:
        names[TOKEN] = ends["token"]
    if layout.registers:
        names[REGISTERS] = ends["registers"]
    for index in range(layout.depth):
        ours, theirs = f"block{index + 1}/", f"{blocks}.{index}."
        names |= layer_names({ours + a: theirs + b for a, b in zip(_BLOCK, layers, strict=True)})
        del names[f"{ours}key/bias"]
        if layout.layer_scale:
            names |= {f"{ours}scale{n}": theirs + scale.format(n) for n in (1, 2)}
    return names | layer_names({f"block{layout.depth}/norm3": ends["norm"]})


def grid_of(positions: int, tokens: int, size: Sequence[int], patch: int) -> tuple[int, int]:
    """Find the rows and columns among the `positions`, which may include those of `tokens`."""
    for cells in (positions - tokens, positions):
        for rows, columns in ((size[0] // patch, size[1] // patch), (math.isqrt(cells),) * 2):
            if rows * columns == cells:
                return rows, columns
    raise UnknownNetwork(f"its {positions} positions form no grid")


def read_weights(table: TokenTable, stored: Arrays, idle: str) -> dict[str, np.ndarray]:
    """Import the variables, and refuse a network that would compute something else with them."""
    layout = table.layout
    if layout.activation not in ACTIVATIONS:
        raise UnknownNetwork(f"its activation is {layout.activation}")
    table.require_all_named(stored, idle)
    biases = (name for ours, name in table.names.items() if ours.endswith(_OPTIONAL))
    zeros = {n: np.zeros(len(stored[n.replace("bias", "weight")]), np.float32) for n in biases}
    weights = table.imported({**zeros, **stored}.__getitem__)
    shapes = {"merge": layout.channels, "contract": layout.hidden}
    if any(len(weights[f"block1/{name}/kernel"]) != inputs for name, inputs in shapes.items()):
        raise UnknownNetwork("its MLPs are gated, or its heads have an unusual width")
    if weights["patches/conv/kernel"].shape[0] != layout.patch:
        raise UnknownNetwork("its patches are not square")
    return weights


def at_size(layout: Layout, weights: Arrays, size: Sequence[int]) -> tuple[Layout, Arrays]:
    """Resize the positions beforehand, for a library that would not, or would do it otherwise."""
    grid = size[0] // layout.patch, size[1] // layout.patch
    rows, columns = map(ops.convert_to_numpy, layout.resizing(grid))
    positions = columns @ np.tensordot(rows, weights[POSITIONS], 1)
    return replace(layout, grid=grid), {**weights, POSITIONS: positions}
