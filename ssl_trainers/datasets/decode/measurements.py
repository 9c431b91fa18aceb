"""These readers give a file's header, or its values as stored: every channel, at full depth."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags

from ssl_trainers.datasets.decode.pictures import (
    SIDEWAYS_ORIENTATIONS,
    DecodeError,
    ImageHeader,
    as_decode_error,
    opened_picture,
    upright_size,
)

MAX_BYTES = 4_000_000_000  # of one file, decoded
MAX_CHANNELS = 512
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NPY_MAGIC = b"\x93NUM"
_PNG_MAGIC = b"\x89PNG"
_PNG_DEPTH = slice(24, 26)  # in its header: bits per value, then the colour type
_DEEP_PNGS = {b"\x10\0": 1, b"\x10\2": 3}  # channels; transparency marks a picture
_READ_AHEAD = 32 << 20  # compressed bytes

# tifffile complains of usual nodata values, such as -3.4e38, at every opening. We parse the tag.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class StoredValues(NamedTuple):
    """This record holds a file's values, and what its header says about them."""

    values: np.ndarray  # [H, W, C]
    header: ImageHeader
    nodata: float | None = None
    orientation: int = 1  # as in EXIF
    is_inverted: bool = False  # zero is white


def read_header(file: IO[bytes]) -> ImageHeader:
    """Describe a file without decoding it. `bands` is set unless it is an ordinary picture."""
    start = _start_of(file)
    if start.startswith(_TIFF_MAGIC):
        with _tiff(file) as (series, is_picture):
            if not is_picture:
                return _numeric_header("TIFF", _tiff_shape(series), series[0].dtype)
            page = series[0].keyframe
            size = page.imagelength, page.imagewidth
            height, width = size[::-1] if _orientation(page) in SIDEWAYS_ORIENTATIONS else size
            return ImageHeader(height, width, "TIFF", "RGB" if page.samplesperpixel > 2 else "L")
    elif start.startswith(_NPY_MAGIC):
        with as_decode_error():
            stored, dtype = _npy_header(file)
        return _numeric_header("NPY", _channels_last_shape(stored, ""), dtype)
    file.seek(0)
    with opened_picture(file) as image:
        size, name = upright_size(image), image.format or ""
        if name == "PNG" and (count := _DEEP_PNGS.get(start[_PNG_DEPTH])):
            return _numeric_header(name, (*size, count), np.dtype(np.uint16))
        if image.mode == "I":  # a deep PNM file
            return _numeric_header(name, (*size, 1), np.dtype(np.int32))
        return ImageHeader(*size, name, image.mode)


def read_values(file: IO[bytes]) -> StoredValues:
    """Read a file as measurements. No channel is taken for transparency."""
    header = _within_limit(read_header(file))
    if header.bands and header.format != "PPM":
        stored = read_stored(file)
        return stored._replace(values=stored.values[..., : header.bands])
    file.seek(0)
    try:
        with opened_picture(file) as image:
            plain = {"P": "RGB", "1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
            values = np.asarray(image.convert(plain) if plain else image)
    except DecodeError:
        if header.format != "TIFF":
            raise
        stored = read_stored(file)
        height, width, _ = stored.values.shape
        return stored._replace(header=header._replace(height=height, width=width))
    if header.format != "TIFF":
        return StoredValues(np.atleast_3d(values), header)
    with _tiff(file) as (series, _):
        page = series[0].keyframe  # the nodata of a palette is an index, and no colour
        nodata = None if page.photometric.name == "PALETTE" else _nodata(page)
    return StoredValues(np.atleast_3d(values), header, nodata)


def read_stored(file: IO[bytes]) -> StoredValues:
    """Read a NumPy, TIFF or PNG file without Pillow, which drops bits and channels of some."""
    header = _within_limit(read_header(file))
    file.seek(0)
    if header.format == "NPY":
        with as_decode_error():
            return StoredValues(_channels_last(np.load(file, allow_pickle=False)), header)
    if header.format == "TIFF":
        with _tiff(file) as (series, is_picture):
            page = series[0].keyframe
            values = _tiff_picture(page) if is_picture else _tiff_channels(series)
            is_inverted = page.photometric.name == "MINISWHITE"
            return StoredValues(values, header, _nodata(page), _orientation(page), is_inverted)
    import imagecodecs

    with as_decode_error():
        values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    file.seek(0)
    with opened_picture(file) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return StoredValues(values, header, orientation=orientation)


def numeric_format(file: IO[bytes]) -> str | None:
    """Return "NPY", "TIFF" or, at 16 bits, "PNG": the formats that Pillow may not read whole."""
    start = _start_of(file)
    if start.startswith(_PNG_MAGIC):
        return "PNG" if start[_PNG_DEPTH].startswith(b"\x10") else None
    if start.startswith(_TIFF_MAGIC):
        return "TIFF"
    return "NPY" if start.startswith(_NPY_MAGIC) else None


def _channels_last(values: np.ndarray, axes: str = "") -> np.ndarray:
    shape = _channels_last_shape(values.shape, axes)
    if values.ndim == 3 and _channels_come_first(values.shape, axes):
        values = np.moveaxis(values, 0, -1)
    return values.reshape(shape).astype(_native(values.dtype), copy=False)


def _channels_last_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    if len(shape) not in (2, 3) or not math.prod(shape):
        raise DecodeError(
            f"its shape is {shape}{f', with axes {axes}' if axes else ''}; save one image per file"
        )
    if len(shape) == 2:
        return *shape, 1
    return (*shape[1:], shape[0]) if _channels_come_first(shape, axes) else shape


def _channels_come_first(shape: tuple[int, ...], axes: str) -> bool:
    if axes and "Q" not in axes:  # Q is tifffile's unknown axis
        return axes[0] != "Y"
    return not (shape[2] < min(shape[:2]) or shape[0] == shape[1])


def _numeric_header(name: str, shape: tuple[int, ...], dtype: np.dtype) -> ImageHeader:
    height, width, count = shape
    dtype = _native(dtype)
    if dtype.kind not in "iuf":
        raise DecodeError(f"its values are {dtype}")
    if count > MAX_CHANNELS:
        raise DecodeError(f"more than {MAX_CHANNELS} channels")
    return ImageHeader(height, width, name, f"{count} x {dtype}", count, dtype.name)


def _within_limit(header: ImageHeader) -> ImageHeader:
    depth = (header.bands or 4) * np.dtype(header.dtype).itemsize
    if header.height * header.width * depth > MAX_BYTES:
        raise DecodeError(f"decodes to more than {MAX_BYTES / 1e9:g} GB")
    return header


def _native(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


@contextmanager
def _tiff(file: IO[bytes]) -> Iterator[tuple[list[Any], bool]]:
    """Yield the series that make up the first image, and whether that is an ordinary picture."""
    import tifffile  # slow to import

    file.seek(0)
    with as_decode_error(), tifffile.TiffFile(file, name="image.tif") as tiff:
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
    return _channels_last(
        np.stack(planes, axis=-1) if len(planes) > 1 else planes[0], _axes(series)
    )


def _tiff_picture(page: Any) -> np.ndarray:
    """Decode one page to grey or RGB."""
    values, kind = page.asarray(buffersize=_READ_AHEAD), page.photometric.name
    if kind == "PALETTE":
        return (page.colormap.T >> 8).astype(np.uint8)[values]
    # The JPEG decoder gives RGB for YCbCr.
    is_converted = kind == "YCBCR" and page.compression.name == "JPEG"
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB") and not is_converted:
        raise DecodeError(f"{kind} colours with {page.compression.name} compression")
    return _channels_last(values * np.uint8(255) if values.dtype == bool else values, page.axes)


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
    return _channels_last_shape(stored, _axes(series))


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    layout = np.lib.format
    is_first = layout.read_magic(file) == (1, 0)
    read = layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    with as_decode_error():
        start = file.read(_PNG_DEPTH.stop)
    file.seek(0)
    return start
