"""A set of decoded images of one shape, wherever their pixels are kept."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from ssl_trainers.console import log
from ssl_trainers.datasets.listing import digest
from ssl_trainers.errors import UserError, first_few

UNLABELLED = -1


class Pixels(Protocol):
    """An array [N, H, W, C], or something that makes its rows when they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class DataInfo:
    """What a run remembers of its data; enough to build its networks again."""

    count: int
    height: int
    width: int
    channels: int
    classes: tuple[str, ...] = ()
    fingerprint: str = ""  # of the content and the labels, not of where or when they were saved
    frame_rate: float | None = None  # of videos, per second


@dataclass(frozen=True)
class ImageSet:
    noun: ClassVar[str] = "images"

    source: str
    pixels: Pixels  # of all stored rows
    names: Sequence[str]  # [stored]
    checksums: np.ndarray  # [stored]
    rows: np.ndarray  # [N]: the stored rows that belong to this set
    labels: np.ndarray  # [N]: positions in `classes`, or UNLABELLED
    classes: tuple[str, ...]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by name
    annotations: dict[str, Pixels] = field(default_factory=dict)  # each [stored, ...]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def paths(self) -> list[str]:
        return [self.names[row] for row in self.rows]

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def white(self) -> float:
        """The stored value of full intensity."""
        dtype = self.pixels.dtype
        return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)

    @property
    def streamed(self) -> bool:
        return not isinstance(self.pixels, np.ndarray)

    def info(self) -> DataInfo:
        content = hashlib.sha256(self.checksums[self.rows].astype("<u4").tobytes())
        content.update(self.labels.astype("<i4").tobytes())
        _, height, width, channels = self.pixels.shape
        fingerprint = digest([content.hexdigest(), *self.classes])
        return DataInfo(len(self), height, width, channels, self.classes, fingerprint)

    def take(self, positions: np.ndarray) -> np.ndarray:
        """Pixels as stored: [*positions.shape, H, W, C]."""
        return np.asarray(self.pixels[self.rows[positions]])

    def annotations_at(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        rows = self.rows[positions]
        return {name: np.asarray(values[rows]) for name, values in self.annotations.items()}

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    def examples(self, positions: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and labels to train on. `keys`, one per position, decide any choice."""
        return self.take(positions), self.labels[positions]

    def subset(self, positions: np.ndarray) -> Self:
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

    def labelled(self) -> Self:
        """The images that have a class, for training a classifier."""
        if len(self.classes) < 2:
            raise UserError(
                f"{self.source} has {'one class' if self.classes else 'no labels'}, and a "
                "classifier needs two classes. Put each class in a folder of its own, or give a "
                "manifest with a 'label' column."
            )
        return self.labelled_like(self.classes)

    def labelled_like(self, classes: Sequence[str]) -> Self:
        """The images that have a class, numbered as in `classes`: those of the training set."""
        if not self.classes:
            raise UserError(
                f"{self.source} has no labels to score against. Put each class in a folder of "
                "its own, or give a manifest with a 'label' column."
            )
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in self.classes if name not in numbers]:
            raise UserError(
                f"{self.source} has classes that the training data lacks: {first_few(unknown)}. "
                f"Remove or rename them; training has {first_few(classes)}."
            )
        known = self.subset(np.flatnonzero(self.labels != UNLABELLED))
        if len(known) < len(self):
            log.info(
                f"Leaving out {len(self) - len(known):,} unlabelled {self.noun} of {self.source}"
            )
        renumbering = np.array([numbers[name] for name in self.classes], np.int32)
        return replace(known, labels=renumbering[known.labels], classes=tuple(classes))
