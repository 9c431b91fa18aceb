"""A file's values as they are stored: every channel, at full depth. Also its header alone."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from ssl_trainers.datasets.decode import Original, UnreadableImage, opened_picture, upright_size

MAX_BYTES = 4_000_000_000  # of one file, decoded
MAX_CHANNELS = 512
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NPY_MARK = b"\x93NUM"
_PNG_DEPTH = slice(24, 26)  # in its header: bits per value, then the colour type
_DEEP_PNGS = {b"\x10\0": 1, b"\x10\2": 3}  # channels; transparency marks a picture
_READ_AHEAD = 32 << 20  # compressed bytes


def describe(file: IO[bytes]) -> Original:
    """Decodes no pixels. `bands` is set for the files that no 8-bit RGB picture could hold."""
    start = _start_of(file)
    if start.startswith(_TIFF_MARKS):
        with _tiff(file) as (series, is_picture):
            if not is_picture:
                return _as_original("TIFF", _tiff_shape(series), series[0].dtype)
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


def read_values(file: IO[bytes]) -> tuple[np.ndarray, Original]:
    """[H, W, C]. No channel is taken for transparency, and no orientation is applied."""
    original = describe(file)
    depth = (original.bands or 4) * np.dtype(original.dtype).itemsize
    if original.height * original.width * depth > MAX_BYTES:
        raise UnreadableImage(f"decodes to more than {MAX_BYTES / 1e9:g} GB")
    file.seek(0)
    if original.format == "NPY":
        with _explained():
            return channels_last(np.load(file, allow_pickle=False)), original
    if original.format == "TIFF":
        with _tiff(file) as (series, is_picture):
            if not is_picture:
                planes = [one.asarray(buffersize=_READ_AHEAD).squeeze() for one in series]
                values = np.stack(planes, axis=-1) if len(planes) > 1 else planes[0]
                return channels_last(values, _axes(series)), original
    elif original.format == "PNG" and original.bands:  # Pillow keeps 8 bits of each colour
        import imagecodecs

        with _explained():
            values = np.atleast_3d(imagecodecs.png_decode(file.read()))
        return values[..., : original.bands], original
    file.seek(0)
    with opened_picture(file) as image:
        plain = {"P": "RGB", "1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
        return np.atleast_3d(np.asarray(image.convert(plain) if plain else image)), original


def is_array_file(file: IO[bytes]) -> bool:
    return _start_of(file).startswith(_NPY_MARK)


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
        is_rgb = page.photometric == kinds.RGB and page.samplesperpixel == 3
        is_grey = first.ndim == 2 and len(series) == 1
        is_shallow = first.dtype == np.uint8 and (is_rgb or is_grey)
        yield series, not is_plain or is_shallow or first.dtype.kind == "b"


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
        raise UnreadableImage(str(error) or type(error).__name__) from None
