"""tifffile reads a TIFF file as one image with all its channels, or as a stack of slices."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from ssl_trainers.datasets.decode.formats.base import (
    Format,
    Stacks,
    StoredValues,
    Volume,
    channels_last,
    channels_last_shape,
    native,
    numeric_header,
)
from ssl_trainers.datasets.decode.pictures import SIDEWAYS_ORIENTATIONS, DecodeError, ImageHeader

_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_READ_AHEAD = 32 << 20  # compressed bytes
# These are tifffile's letters for depth and time, and for channel, sample, wavelength and lifetime.
_STACK_AXES, _CHANNEL_AXES = "ZT", "CSEH"

# tifffile complains of usual nodata values, such as -3.4e38, at every opening. We parse the tag.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def declared_nodata(file: IO[bytes]) -> float | None:
    page = _first_image(file)[0].keyframe
    return None if page.photometric.name == "PALETTE" else _nodata(page)  # an index is no colour


def _read_header(file: IO[bytes]) -> ImageHeader:
    series = _first_image(file)
    if not _is_picture(series):
        stored = tuple(n for n in (*series[0].shape, len(series)) if n > 1)
        return numeric_header("TIFF", channels_last_shape(stored, _axes(series)), series[0].dtype)
    page = series[0].keyframe
    size = page.imagelength, page.imagewidth
    height, width = size[::-1] if _orientation(page) in SIDEWAYS_ORIENTATIONS else size
    return ImageHeader(height, width, "TIFF", "RGB" if page.samplesperpixel > 2 else "L")


def _read_values(file: IO[bytes], header: ImageHeader) -> StoredValues:
    series = _first_image(file)
    page = series[0].keyframe
    return _described(_picture(page) if _is_picture(series) else _channels(series), header, page)


def _open_volume(file: IO[bytes], stacks: Stacks | None) -> Volume:
    """Pages are slices if the file says that they differ in depth or time, or if `stacks` does."""
    series = _first_image(file)
    first, page = series[0], series[0].keyframe
    axes, shape = first.axes, first.shape
    if len(series) > 1:
        axes, shape = f"I{axes}", (len(series), *shape)
    outer = [n for n, axis in enumerate(axes) if axis not in f"YX{_CHANNEL_AXES}" and shape[n] > 1]
    counts = tuple(shape[n] for n in outer)
    is_named = any(axes[n] in _STACK_AXES for n in outer)
    # An OME file may describe a stack whose other planes are in other files.
    is_partial = first.kind == "ome" and any(one is None for one in first)
    is_stack = stacks == "slices" or (is_named and not stacks)
    if not (outer and is_stack and {"Y", "X"} <= set(axes)) or is_partial:
        is_in_doubt = outer and not (stacks or is_named) and page.samplesperpixel == 1
        pages = math.prod(counts) if is_in_doubt else 0
        return Volume(ImageHeader(0, 0, "TIFF", ""), (), lambda _: iter(()), 0, unnamed_pages=pages)

    inner = [axis for n, axis in enumerate(axes) if n not in outer]
    size = shape[axes.index("Y")], shape[axes.index("X")]
    channels = math.prod(shape) // math.prod((*counts, *size))
    header = numeric_header("TIFF", (*size, channels), first.dtype)
    # The last axes lie within a page, and the others number the pages.
    paged = next((n for n in range(len(shape)) if math.prod(shape[n:]) == page.size), 0)
    pages_of = series if len(series) > 1 else first
    is_paged = max(outer) < paged and not first.is_truncated

    def reader() -> Callable[[tuple], np.ndarray]:
        if not is_paged:
            return np.moveaxis(first.asarray(), outer, range(len(outer))).__getitem__
        numbers = np.arange(math.prod(shape[:paged])).reshape(shape[:paged])
        numbers = np.moveaxis(numbers, outer, range(len(outer)))
        return lambda place: np.stack([pages_of[int(n)].asarray() for n in numbers[place].flat])

    def slices(start: int) -> Iterator[StoredValues]:
        read, lengths = reader(), [n for axis, n in enumerate(shape) if axis not in outer]
        for number in range(start, math.prod(counts)):
            values = read(np.unravel_index(number, counts)).reshape(lengths)
            values = np.moveaxis(values, [inner.index("Y"), inner.index("X")], [0, 1])
            values = values * np.uint8(255) if values.dtype == bool else values
            yield _described(values.reshape(*size, -1).astype(native(values.dtype)), header, page)

    stored_bytes = math.prod(shape) * first.dtype.itemsize
    return Volume(header, counts, slices, stored_bytes, 1 if is_paged else math.prod(counts))


def _first_image(file: IO[bytes]) -> list[Any]:
    """Return the series that make up the first image. They read from `file` while it is open."""
    import tifffile  # slow to import

    file.seek(0)
    series = tifffile.TiffFile(file, name="image.tif").series
    first = series[0]
    # Channels that were saved one at a time each form a series.
    alike = all((one.shape, one.dtype) == (first.shape, first.dtype) for one in series)
    return list(series) if alike and first.ndim == 2 else [first]


def _is_picture(series: list[Any]) -> bool:
    import tifffile

    first, kinds = series[0], tifffile.PHOTOMETRIC
    page = first.parent.pages.first
    is_plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
    # A composite of ImageJ has the colour of one channel as its palette.
    is_plain |= page.photometric == kinds.PALETTE and "C" in first.axes
    is_rgb = page.photometric == kinds.RGB and page.samplesperpixel == 3
    is_grey = first.ndim == 2 and len(series) == 1
    is_shallow = first.dtype == np.uint8 and (is_rgb or is_grey)
    return not is_plain or is_shallow or first.dtype.kind == "b"


def _described(values: np.ndarray, header: ImageHeader, page: Any) -> StoredValues:
    is_inverted = page.photometric.name == "MINISWHITE"
    return StoredValues(values, header, _nodata(page), _orientation(page), is_inverted)


def _channels(series: list[Any]) -> np.ndarray:
    planes = [one.asarray(buffersize=_READ_AHEAD).squeeze() for one in series]
    return channels_last(np.stack(planes, axis=-1) if len(planes) > 1 else planes[0], _axes(series))


def _picture(page: Any) -> np.ndarray:
    """Decode one page to grey or RGB."""
    values, kind = page.asarray(buffersize=_READ_AHEAD), page.photometric.name
    if kind == "PALETTE":
        return (page.colormap.T >> 8).astype(np.uint8)[values]
    # The JPEG decoder gives RGB for YCbCr.
    is_converted = kind == "YCBCR" and page.compression.name == "JPEG"
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB") and not is_converted:
        raise DecodeError(f"{kind} colours with {page.compression.name} compression")
    return channels_last(values * np.uint8(255) if values.dtype == bool else values, page.axes)


def _orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _nodata(page: Any) -> float | None:
    """Read GDAL's tag. `page.nodata` is zero if there is none, and for some valid ones too."""
    with suppress(ValueError):
        return float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    return None


def _axes(series: list[Any]) -> str:
    kept = (axis for axis, n in zip(series[0].axes, series[0].shape, strict=True) if n > 1)
    return "YXC" if len(series) > 1 else "".join(kept)


TIFF = Format(
    "TIFF",
    lambda start: start.startswith(_MAGIC),
    _read_header,
    _read_values,
    (".tif", ".tiff"),
    _open_volume,
)
