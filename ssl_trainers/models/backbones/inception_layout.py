"""This table lays out Inception-v3 (Szegedy et al., CVPR 2016) under torchvision's names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ssl_trainers.utils.deferred import Tensor, ops


class Unit(NamedTuple):
    """A unit is a convolution with batch norm and ReLU."""

    name: str
    filters: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    padded: bool = True


AVERAGE_POOL, MAX_POOL = "mean", "max"  # both are 3x3, and the max pool has stride 2
Branch = Sequence[Unit | list[Unit] | str]  # the units of a list read the same input
Block = Sequence[Branch]

_3, _5, _ROW7, _COLUMN7 = (3, 3), (5, 5), (1, 7), (7, 1)


def _chain(name: str, *layers: tuple[int, tuple[int, int]], halving: bool = False) -> list[Unit]:
    units = [Unit(f"branch{name}_{n}", *layer) for n, layer in enumerate(layers, 1)]
    return [*units[:-1], units[-1]._replace(stride=2, padded=False)] if halving else units


def _fork(name: str) -> list[Unit]:
    return [Unit(f"branch{name}a", 384, (1, 3)), Unit(f"branch{name}b", 384, (3, 1))]


def _mixed(direct: int, middle: Block, pooled: int) -> Block:
    return [[Unit("branch1x1", direct)], *middle, [AVERAGE_POOL, Unit("branch_pool", pooled)]]


def _at_35(pooled: int) -> Block:
    wide = _chain("5x5", (48, (1, 1)), (64, _5))
    return _mixed(64, [wide, _chain("3x3dbl", (64, (1, 1)), (96, _3), (96, _3))], pooled)


def _at_17(c: int) -> Block:
    single = _chain("7x7", (c, (1, 1)), (c, _ROW7), (192, _COLUMN7))
    double = _chain("7x7dbl", (c, (1, 1)), (c, _COLUMN7), (c, _ROW7), (c, _COLUMN7), (192, _ROW7))
    return _mixed(192, [single, double], 192)


def _at_8() -> Block:
    single: Branch = [*_chain("3x3", (384, (1, 1))), _fork("3x3_2")]
    double: Branch = [*_chain("3x3dbl", (448, (1, 1)), (384, _3)), _fork("3x3dbl_3")]
    return _mixed(320, [single, double], 192)


STEMS: tuple[Branch, Branch] = (
    [
        Unit("Conv2d_1a_3x3", 32, _3, 2, padded=False),
        Unit("Conv2d_2a_3x3", 32, _3, padded=False),
        Unit("Conv2d_2b_3x3", 64, _3),
    ],
    [MAX_POOL, Unit("Conv2d_3b_1x1", 80), Unit("Conv2d_4a_3x3", 192, _3, padded=False)],
)
BLOCKS: dict[str, Block] = {  # a max pool comes before the first
    "Mixed_5b": _at_35(32),
    "Mixed_5c": _at_35(64),
    "Mixed_5d": _at_35(64),
    "Mixed_6a": [
        [Unit("branch3x3", 384, _3, 2, padded=False)],
        _chain("3x3dbl", (64, (1, 1)), (96, _3), (96, _3), halving=True),
        [MAX_POOL],
    ],
    "Mixed_6b": _at_17(128),
    "Mixed_6c": _at_17(160),
    "Mixed_6d": _at_17(160),
    "Mixed_6e": _at_17(192),
    "Mixed_7a": [
        _chain("3x3", (192, (1, 1)), (320, _3), halving=True),
        _chain("7x7x3", (192, (1, 1)), (192, _ROW7), (192, _COLUMN7), (192, _3), halving=True),
        [MAX_POOL],
    ],
    "Mixed_7b": _at_8(),
    "Mixed_7c": _at_8(),
}


def stage_of(block: str) -> str:
    """Name the backbone's layer that holds a block, such as conv3 for Mixed_5b."""
    return f"conv{int(block[-2]) - 2}"


def units_of(branch: Branch) -> list[Unit]:
    nested = ([step] if isinstance(step, Unit) else step for step in branch)
    return [unit for units in nested if isinstance(units, list) for unit in units]


def run_block(
    block: Block,
    x: Tensor,
    unit: Callable[[Unit, Tensor], Tensor],
    average_pool: Callable[[Tensor], Tensor],
    max_pool: Callable[[Tensor], Tensor] = lambda x: ops.max_pool(x, 3, 2),
) -> Tensor:
    outputs = []
    for branch in block:
        y = x
        for step in branch:
            if isinstance(step, str):
                y = average_pool(y) if step == AVERAGE_POOL else max_pool(y)
            elif isinstance(step, Unit):
                y = unit(step, y)
            else:
                y = ops.concatenate([unit(each, y) for each in step], axis=-1)
        outputs.append(y)
    return ops.concatenate(outputs, axis=-1) if len(outputs) > 1 else outputs[0]
