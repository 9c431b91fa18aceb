"""These records say what the reader of a format provides."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Literal, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.pictures import DecodeError, ImageHeader
from ssl_trainers.utils.extras import Extra

MAX_CHANNELS = 512
Stacks = Literal["slices", "channels"]
Window = tuple[float, float]  # the values that a viewer shows as black and as white


class NotAnImage(DecodeError):
    """A file is sound but holds something else, such as a DICOM report."""


class StoredValues(NamedTuple):
    """This record holds a file's values, and what its header says about them."""

    values: np.ndarray  # [H, W, C]
    header: ImageHeader
    nodata: float | None = None
    orientation: int = 1  # as in EXIF
    is_inverted: bool = False  # zero is white
    window: Window | None = None


class Volume(NamedTuple):
    """A volume is an open file of slices or frames, of which only the header has been read."""

    header: ImageHeader  # of each slice
    shape: tuple[int, ...]  # of the axes that number the slices; empty if the file is one image
    slices: Callable[[int], Iterator[StoredValues]]  # from a multiple of `run` onwards
    stored_bytes: int  # of all its values, uncompressed
    run: int = 1  # so many slices can only be read in order, from the first of them
    identifiers: Mapping[str, bytes] = {}  # of its patient, study and series; never to be shown
    modality: str = ""
    unnamed_pages: int = 0  # that are read as channels, though they may be slices


class Format(NamedTuple):
    name: str
    recognises: Callable[[bytes], bool]  # by the start of a file
    read_header: Callable[[IO[bytes]], ImageHeader]  # without `bands` for an ordinary picture
    read_values: Callable[[IO[bytes], ImageHeader], StoredValues]
    volume_suffixes: tuple[str, ...] = ()  # of the files that `open_volume` is asked about
    open_volume: Callable[[IO[bytes], Stacks | None], Volume] | None = None
    extra: Extra | None = None


def volume_format(
    name: str,
    recognises: Callable[[bytes], bool],
    suffixes: tuple[str, ...],
    open_volume: Callable[[IO[bytes], Stacks | None], Volume],
    extra: Extra,
) -> Format:
    """Return the record of a format in which one image is a volume of one slice."""

    def read_values(file: IO[bytes], _: ImageHeader) -> StoredValues:
        volume = open_volume(file, None)
        if (count := math.prod(volume.shape)) > 1:
            raise DecodeError(f"it has {count:,} slices; save it as a {suffixes[0]} file")
        return next(volume.slices(0))

    def read_header(file: IO[bytes]) -> ImageHeader:
        return open_volume(file, None).header

    return Format(name, recognises, read_header, read_values, suffixes, open_volume, extra)


def numeric_header(name: str, shape: tuple[int, ...], dtype: np.dtype) -> ImageHeader:
    height, width, count = shape
    dtype = native(dtype)
    if dtype.kind not in "iuf":
        raise DecodeError(f"its values are {dtype}")
    if count > MAX_CHANNELS:
        raise DecodeError(f"more than {MAX_CHANNELS} channels")
    return ImageHeader(height, width, name, f"{count} x {dtype}", count, dtype.name)


def native(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def range_of(values: np.ndarray) -> Window:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def channels_last(values: np.ndarray, axes: str = "") -> np.ndarray:
    shape = channels_last_shape(values.shape, axes)
    if values.ndim == 3 and _channels_come_first(values.shape, axes):
        values = np.moveaxis(values, 0, -1)
    return values.reshape(shape).astype(native(values.dtype), copy=False)


def channels_last_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    if len(shape) not in (2, 3) or not math.prod(shape):
        named, flag = (
            (f", with axes {axes}", ", or give --image-stacks slices") if axes else ("", "")
        )
        raise DecodeError(f"its shape is {shape}{named}; save one image per file{flag}")
    if len(shape) == 2:
        return *shape, 1
    return (*shape[1:], shape[0]) if _channels_come_first(shape, axes) else shape


def _channels_come_first(shape: tuple[int, ...], axes: str) -> bool:
    if axes and "Q" not in axes:  # Q is tifffile's unknown axis
        return axes[0] != "Y"
    return not (shape[2] < min(shape[:2]) or shape[0] == shape[1])
