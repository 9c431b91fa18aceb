"""A file's values as they are stored: every channel, at full depth. Also its header alone."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags

from ssl_trainers.datasets.decode.pillow import (
    SIDEWAYS_ORIENTATIONS,
    Original,
    UnreadableImage,
    opened_picture,
    upright_size,
)

MAX_BYTES = 4_000_000_000  # of one file, decoded
MAX_CHANNELS = 512
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NPY_MARK = b"\x93NUM"
_PNG_MARK = b"\x89PNG"
_PNG_DEPTH = slice(24, 26)  # in its header: bits per value, then the colour type
_DEEP_PNGS = {b"\x10\0": 1, b"\x10\2": 3}  # channels; transparency marks a picture
_READ_AHEAD = 32 << 20  # compressed bytes

# tifffile complains of usual nodata values, such as -3.4e38, at every opening. We parse the tag.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class Stored(NamedTuple):
    """A file's values, and what its header says about them."""

    values: np.ndarray  # [H, W, C]
    original: Original
    nodata: float | None = None
    orientation: int = 1  # as in EXIF
    is_inverted: bool = False  # zero is white


def describe(file: IO[bytes]) -> Original:
    """Decodes no pixels. `bands` is set for the files that no 8-bit RGB picture could hold."""
    start = _start_of(file)
    if start.startswith(_TIFF_MARKS):
        with _tiff(file) as (series, is_picture):
            if not is_picture:
                return _as_original("TIFF", _tiff_shape(series), series[0].dtype)
            page = series[0].keyframe
            size = page.imagelength, page.imagewidth
            height, width = size[::-1] if _orientation(page) in SIDEWAYS_ORIENTATIONS else size
            return Original(height, width, "TIFF", "RGB" if page.samplesperpixel > 2 else "L")
    elif start.startswith(_NPY_MARK):
        with _explained():
            stored, dtype = _npy_header(file)
        return _as_original("NPY", _channels_last(stored, ""), dtype)
    file.seek(0)
    with opened_picture(file) as image:
        size, name = upright_size(image), image.format or ""
        if name == "PNG" and (count := _DEEP_PNGS.get(start[_PNG_DEPTH])):
            return _as_original(name, (*size, count), np.dtype(np.uint16))
        if image.mode == "I":  # a deep PNM file
            return _as_original(name, (*size, 1), np.dtype(np.int32))
        return Original(*size, name, image.mode)


def read_values(file: IO[bytes]) -> Stored:
    """Read a file as measurements. No channel is taken for transparency."""
    original = _within_limit(describe(file))
    if original.bands and original.format != "PPM":
        stored = read_stored(file)
        return stored._replace(values=stored.values[..., : original.bands])
    file.seek(0)
    try:
        with opened_picture(file) as image:
            plain = {"P": "RGB", "1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
            values = np.asarray(image.convert(plain) if plain else image)
    except UnreadableImage:
        if original.format != "TIFF":
            raise
        stored = read_stored(file)
        height, width, _ = stored.values.shape
        return stored._replace(original=original._replace(height=height, width=width))
    if original.format != "TIFF":
        return Stored(np.atleast_3d(values), original)
    with _tiff(file) as (series, _):
        page = series[0].keyframe  # the nodata of a palette is an index, and no colour
        nodata = None if page.photometric.name == "PALETTE" else _nodata(page)
    return Stored(np.atleast_3d(values), original, nodata)


def read_stored(file: IO[bytes]) -> Stored:
    """Read a NumPy, TIFF or PNG file without Pillow, which drops bits and channels of some."""
    original = _within_limit(describe(file))
    file.seek(0)
    if original.format == "NPY":
        with _explained():
            return Stored(channels_last(np.load(file, allow_pickle=False)), original)
    if original.format == "TIFF":
        with _tiff(file) as (series, is_picture):
            page = series[0].keyframe
            values = _tiff_picture(page) if is_picture else _tiff_channels(series)
            is_inverted = page.photometric.name == "MINISWHITE"
            return Stored(values, original, _nodata(page), _orientation(page), is_inverted)
    import imagecodecs

    with _explained():
        values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    file.seek(0)
    with opened_picture(file) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return Stored(values, original, orientation=orientation)


def is_array_file(file: IO[bytes]) -> bool:
    return _start_of(file).startswith(_NPY_MARK)


def is_tiff(file: IO[bytes]) -> bool:
    return _start_of(file).startswith(_TIFF_MARKS)


def is_deep_png(file: IO[bytes]) -> bool:
    start = _start_of(file)
    return start.startswith(_PNG_MARK) and start[_PNG_DEPTH].startswith(b"\x10")


def channels_last(values: np.ndarray, axes: str = "") -> np.ndarray:
    shape = _channels_last(values.shape, axes)
    if values.ndim == 3 and _channels_come_first(values.shape, axes):
        values = np.moveaxis(values, 0, -1)
    return values.reshape(shape).astype(_native(values.dtype), copy=False)


def _channels_last(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    if len(shape) not in (2, 3) or not math.prod(shape):
        raise UnreadableImage(
            f"its shape is {shape}{f', with axes {axes}' if axes else ''}; save one image per file"
        )
    if len(shape) == 2:
        return *shape, 1
    return (*shape[1:], shape[0]) if _channels_come_first(shape, axes) else shape


def _channels_come_first(shape: tuple[int, ...], axes: str) -> bool:
    if axes and "Q" not in axes:  # Q is tifffile's unknown axis
        return axes[0] != "Y"
    return not (shape[2] < min(shape[:2]) or shape[0] == shape[1])


def _as_original(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Original:
    height, width, count = shape
    dtype = _native(dtype)
    if dtype.kind not in "iuf":
        raise UnreadableImage(f"its values are {dtype}")
    if count > MAX_CHANNELS:
        raise UnreadableImage(f"more than {MAX_CHANNELS} channels")
    return Original(height, width, name, f"{count} x {dtype}", count, dtype.name)


def _within_limit(original: Original) -> Original:
    depth = (original.bands or 4) * np.dtype(original.dtype).itemsize
    if original.height * original.width * depth > MAX_BYTES:
        raise UnreadableImage(f"decodes to more than {MAX_BYTES / 1e9:g} GB")
    return original


def _native(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


@contextmanager
def _tiff(file: IO[bytes]) -> Iterator[tuple[list[Any], bool]]:
    """The series that make up the first image, and whether that is an ordinary picture."""
    import tifffile  # slow to import

    file.seek(0)
    with _explained(), tifffile.TiffFile(file, name="image.tif") as tiff:
        first, page, kinds = tiff.series[0], tiff.pages.first, tifffile.PHOTOMETRIC
        # Channels that were saved one at a time each form a series.
        alike = all((s.shape, s.dtype) == (first.shape, first.dtype) for s in tiff.series)
        series = list(tiff.series) if alike and first.ndim == 2 else [first]
        is_plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
        # A composite of ImageJ has the colour of one channel as its palette.
        is_plain |= page.photometric == kinds.PALETTE and "C" in first.axes
        is_rgb = page.photometric == kinds.RGB and page.samplesperpixel == 3
        is_grey = first.ndim == 2 and len(series) == 1
        is_shallow = first.dtype == np.uint8 and (is_rgb or is_grey)
        yield series, not is_plain or is_shallow or first.dtype.kind == "b"


def _tiff_channels(series: list[Any]) -> np.ndarray:
    planes = [one.asarray(buffersize=_READ_AHEAD).squeeze() for one in series]
    return channels_last(np.stack(planes, axis=-1) if len(planes) > 1 else planes[0], _axes(series))


def _tiff_picture(page: Any) -> np.ndarray:
    """Decode one page to grey or RGB."""
    values, kind = page.asarray(buffersize=_READ_AHEAD), page.photometric.name
    if kind == "PALETTE":
        return (page.colormap.T >> 8).astype(np.uint8)[values]
    # The JPEG decoder gives RGB for YCbCr.
    is_converted = kind == "YCBCR" and page.compression.name == "JPEG"
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB") and not is_converted:
        raise UnreadableImage(f"{kind} colours with {page.compression.name} compression")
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


def _tiff_shape(series: list[Any]) -> tuple[int, ...]:
    stored = tuple(n for n in (*series[0].shape, len(series)) if n > 1)
    return _channels_last(stored, _axes(series))


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    layout = np.lib.format
    is_first = layout.read_magic(file) == (1, 0)
    read_header = layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    with _explained():
        start = file.read(_PNG_DEPTH.stop)
    file.seek(0)
    return start


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # decoders raise many types on damaged input
        raise UnreadableImage(str(error) or type(error).__name__) from error
