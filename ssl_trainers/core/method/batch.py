"""A method's loss function takes and returns these types."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ssl_trainers.preprocess.random import Random
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.tower import current_tower

ANNOTATIONS = "annotations/"  # before their names among the inputs of a compiled function


@dataclass(frozen=True)
class Batch:
    images: Tensor  # float32 [B, H, W, C], from -1 to 1; for videos [B, ..., T, H, W, C]
    labels: Tensor  # int32 [B]; -1 where there is none
    random: Random
    step: Tensor = 0.0  # steps completed, as a float
    phase: str = ""
    progress: Tensor = 1.0  # the share of the run that is done
    # Within `with batch.as_teacher():`, networks use their teachers' weights and change nothing.
    as_teacher: Callable[[], AbstractContextManager[Any]] = nullcontext
    annotations: Mapping[str, Tensor] = field(default_factory=dict)  # each [B, ...], as stored

    def from_all_towers(self, rows: Tensor) -> Tensor:
        """Return the float32 rows of the global batch. Gradients go back to each row's tower."""
        return current_tower().gather(ops.cast(rows, "float32"))


class Montage(NamedTuple):
    """A montage shows the first rows × columns of its images [N, H, W, C], from -1 to 1.

    Clips [N, T, H, W, C] are shown as an animation of that grid, and with time running downwards.
    """

    images: Tensor
    rows: int = 4
    columns: int = 8


@dataclass(frozen=True)
class Outcome:
    losses: Mapping[str, Tensor]  # by the name of the part that descends each
    scalars: Mapping[str, Tensor] = field(default_factory=dict)  # by TensorBoard tag
    images: Mapping[str, Montage] = field(default_factory=dict)  # by tag
    activations: Mapping[str, Tensor] = field(default_factory=dict)  # by layer, for histograms
    histograms: Mapping[str, Tensor] = field(default_factory=dict)  # others, by tag
    # Kept for every step, in a file of each name. They must describe the global batch.
    records: Mapping[str, Tensor] = field(default_factory=dict)


def to_unit_range(pixels: Tensor, white: float) -> Tensor:
    return ops.cast(pixels, "float32") * (2 / white) - 1


def with_prefix(prefix: str, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries whose names start with `prefix`, without that prefix."""
    return {n.removeprefix(prefix): values[n] for n in sorted(values) if n.startswith(prefix)}
