"""An ImageSet is a data set of decoded images of one shape, wherever their pixels are kept."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.decode.levels import normalised
from ssl_trainers.datasets.decode.options import PICTURES, Fit, ReadOptions
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

UNLABELLED = -1
TARGETS = "task/targets"  # the annotation that holds a task's targets, unless they are classes


class Pixels(Protocol):
    """A pixel store is an array [N, H, W, C], or makes its rows when they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Originals(NamedTuple):
    """These are a set's images at their own sizes, by stored row."""

    read: Callable[[int], np.ndarray]  # [H, W, C], with values as in the set's `pixels`
    sizes: np.ndarray  # [stored, 2]
    masks: Callable[[int], np.ndarray] | None = None  # uint8 [H, W], once a task has found them


@dataclass(frozen=True)
class DataInfo:
    """A run remembers this much of its data, which is enough to build its networks again."""

    count: int
    height: int
    width: int
    channels: int
    classes: tuple[str, ...] = ()
    fingerprint: str = ""  # of the content and the labels, not of where or when they were saved
    frame_rate: float | None = None  # of videos, per second
    class_counts: tuple[int, ...] = ()
    fit: Fit = "scale"
    white: float = 255.0  # in a picture as it is decoded
    levels: tuple[float, ...] = ()  # if the pixels are measurements: see `ReadOptions`
    target_info: dict[str, Any] = field(default_factory=dict, hash=False)  # see `ImageSet`


@dataclass(frozen=True)
class ImageSet:
    """A set is a labelled selection from a store of images, which its subsets share.

    A row indexes the store, and a position indexes the set: position i is row `rows[i]`.
    """

    noun: ClassVar[str] = "images"
    is_excerpted: ClassVar[bool] = False  # whether `take` shows only a part of each file

    source: str
    pixels: Pixels  # of all stored rows
    names: Sequence[str]  # [stored]
    checksums: np.ndarray  # [stored]
    rows: np.ndarray  # [N]: the stored rows that belong to this set
    labels: np.ndarray  # [N]: positions in `classes`, or UNLABELLED
    classes: tuple[str, ...]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by name
    annotations: dict[str, Pixels] = field(default_factory=dict)  # each [stored, ...]
    reading: ReadOptions = PICTURES
    shown: tuple[int, ...] = ()  # the positions of the channels that montages show
    groups: np.ndarray | None = None  # [stored]: names or numbers; by default, of the volumes
    # What a task remembers of its targets, as values for JSON: their names, their scale, ...
    target_info: dict[str, Any] = field(default_factory=dict)
    listing: Listing | None = None  # of the stored rows, if they are files
    originals: Originals | None = None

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
        """This value means full intensity in what `take` returns."""
        return 1.0 if self.dtype.kind == "f" else float(np.iinfo(self.dtype).max)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.reading.levels else self.pixels.dtype

    @property
    def display(self) -> Display:
        return Display(self.shown, stretch=self.reading.is_measured)

    @property
    def streamed(self) -> bool:
        return getattr(self.pixels, "is_streamed", False)

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels != UNLABELLED], minlength=len(self.classes))

    def info(self) -> DataInfo:
        content = hashlib.sha256(self.checksums[self.rows].astype("<u4").tobytes())
        content.update(self.labels.astype("<i4").tobytes())
        if TARGETS in self.annotations:
            content.update(self.annotations[TARGETS][self.rows].astype("<f4").tobytes())
        _, height, width, channels = self.pixels.shape
        fingerprint = digest([content.hexdigest(), *self.classes, *self.target_info.items()])
        return DataInfo(
            *(len(self), height, width, channels, self.classes, fingerprint),
            class_counts=tuple(self.class_counts.tolist()),
            fit=self.reading.fit or "scale",
            white=self.white,
            levels=self.reading.levels,
            target_info=self.target_info,
        )

    def take(self, positions: np.ndarray) -> np.ndarray:
        """Return the images as [*positions.shape, H, W, C], from zero to `white`."""
        return self._scaled(self.raw(positions))

    def raw(self, positions: np.ndarray) -> np.ndarray:
        """Return the images as they were decoded, before measurements are normalised."""
        return np.asarray(self.pixels[self.rows[positions]])

    @property
    def original_sizes(self) -> np.ndarray:
        assert self.originals
        return self.originals.sizes[self.rows]

    def original(self, position: int) -> np.ndarray:
        """Return an image [H, W, C] at its own size, with values as `raw` gives them."""
        assert self.originals
        return self.originals.read(self.rows[position])

    def mask(self, position: int) -> np.ndarray:
        """Return an image's class numbers [H, W], once a task has found its mask."""
        assert self.originals
        assert self.originals.masks
        return self.originals.masks(self.rows[position])

    def with_masks(self, masks: Callable[[int], np.ndarray] | None) -> Self:
        return replace(self, originals=self.originals and self.originals._replace(masks=masks))

    def pictures(self, positions: np.ndarray) -> np.ndarray:
        """Return the images as uint8 RGB, for showing."""
        return self.display(self.take(positions), 0, self.white)

    def each_tile(self) -> "ImageSet":
        """Return a set with an image for each tile, if files are cut into several."""
        return self

    def showing(self, channels: Sequence[int]) -> Self:
        """Return a copy whose montages show `channels`, numbered from 1 as in the files."""
        available = self.reading.channels or range(1, self.pixels.shape[-1] + 1)
        if len(channels) > 3 or not set(channels) <= set(available):
            raise UserError(f"--show-channels takes up to three of {first_few(available, 12)}.")
        return replace(self, shown=tuple(available.index(channel) for channel in channels))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return normalised(values, self.reading.levels) if self.reading.levels else values

    def annotations_at(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        rows = self.rows[positions]
        return {name: np.asarray(values[rows]) for name, values in self.annotations.items()}

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    def examples(self, positions: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels and labels to train on. A key per position seeds any random choice."""
        return self.take(positions), self.labels[positions]

    def subset(self, positions: np.ndarray) -> Self:
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

    def like(self, pixels: np.ndarray) -> "ImageSet":
        """Return a set of these `pixels` [N, H, W, C], which have the scale that `raw` gives."""
        rows, names = np.arange(len(pixels)), [""] * len(pixels)
        labels = np.full(len(pixels), UNLABELLED, np.int32)
        return ImageSet(self.source, pixels, names, rows, rows, labels, (), reading=self.reading)

    def labelled(self) -> Self:
        """Return the images that have a class, for training a classifier."""
        if len(self.classes) < 2:
            raise UserError(
                f"{self.source} has {'one class' if self.classes else 'no labels'}, and a "
                "classifier needs two classes. Put each class in a folder of its own, or give a "
                "manifest with a 'label' column. For other targets, give --task."
            )
        return self.labelled_like(self.classes)

    def labelled_like(self, classes: Sequence[str]) -> Self:
        """Return the images that have a class, numbered as in the train set's `classes`."""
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
        labelled = self.subset(np.flatnonzero(self.labels != UNLABELLED))
        if len(labelled) < len(self):
            log.info(
                f"Leaving out {len(self) - len(labelled):,} unlabelled {self.noun} of {self.source}"
            )
        renumbering = np.array([numbers[name] for name in self.classes], np.int32)
        return replace(labelled, labels=renumbering[labelled.labels], classes=tuple(classes))
