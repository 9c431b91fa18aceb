"""Pillow decodes a file to the picture that a viewer shows, at a chosen size."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.extras import Extra

Size = tuple[int, int]  # height, width

MAX_PIXELS = 80_000_000
MAX_TILED_PIXELS = 170_000_000  # Pillow opens up to 179 million
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
HEIC = Extra("heic", "pi_heif", "HEIC")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_OUT_OF_MEMORY = ("out of memory", "decoder error -9")  # as Pillow's codecs put it in an OSError


class DecodeError(Exception):
    """An image or a video cannot be decoded. The message is the reason, without the file's name."""


def is_transient(error: BaseException) -> bool:
    """Tell whether the system, not the file's content, made a read fail, as a permission does."""
    if isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno is not None):
        return True
    return error.__cause__ is not None and is_transient(error.__cause__)


class ImageHeader(NamedTuple):
    """The header describes a file as it is stored, but gives the size of the upright picture."""

    height: int
    width: int
    format: str
    mode: str
    bands: int = 0  # its channels, if it holds bare numbers and not a picture
    dtype: str = "uint8"

    @property
    def is_measured(self) -> bool:
        return bool(self.bands) and (self.bands not in (1, 3) or self.dtype != "uint8")


class Region(NamedTuple):
    """A region is a box in a picture. It may reach beyond the border, where it is black."""

    edges: tuple[float, ...]  # left, top, right, bottom
    picture: Size  # as it was when the region was marked


def decode(
    content: bytes | IO[bytes],
    size: Size | None,
    channels: int = 3,
    stretch: bool = False,
    region: Region | None = None,
    interpolation: str | None = None,
) -> tuple[np.ndarray, ImageHeader]:
    """Return uint8 [height, width, channels]. Without a `size`, the picture keeps its own."""
    with opened_picture(io.BytesIO(content) if isinstance(content, bytes) else content) as image:
        return picture_pixels(image, size, channels, stretch, region, interpolation)


def picture_pixels(
    image: Image.Image,
    size: Size | None,
    channels: int,
    stretch: bool,
    region: Region | None,
    interpolation: str | None,
) -> tuple[np.ndarray, ImageHeader]:
    """Do what `decode` does, for a picture that is open."""
    require_within_limit(image.height, image.width, size)
    is_sideways = _is_sideways(image)
    height, width = image.size if is_sideways else image.size[::-1]
    header = ImageHeader(height, width, image.format or "", image.mode)
    if size and not region:  # a JPEG decodes at 1/2, 1/4 or 1/8 scale if that still covers `size`
        image.draft(None, size if is_sideways else size[::-1])
    # Some tools mark a picture as it is stored, and only its size tells.
    if not (region and image.size[::-1] == region.picture != header[:2]):
        ImageOps.exif_transpose(image, in_place=True)
    picture = as_viewed(image, channels)
    if size and region:
        picture = _crop_region(picture, region, size)
    elif size:
        picture = fit(picture, size, stretch, interpolation)
    return np.atleast_3d(np.asarray(picture)), header


def require_within_limit(height: int, width: int, size: Size | None) -> None:
    if height * width > (limit := MAX_PIXELS if size else MAX_TILED_PIXELS):
        raise DecodeError(f"larger than {limit:,} pixels{'; try --image-fit tile' * bool(size)}")


@contextmanager
def large_pictures_allowed() -> Iterator[None]:
    """Silence Pillow's warning of sizes that are within our own limit."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        yield


@contextmanager
def as_decode_error() -> Iterator[None]:
    """Turn errors into a DecodeError, since decoders raise many types on damaged input."""
    try:
        yield
    except (DecodeError, UserError, MemoryError):  # The last two are not the file's fault.
        raise
    except Exception as error:
        if str(error).startswith(_OUT_OF_MEMORY):
            raise MemoryError(str(error)) from error
        raise DecodeError(str(error) or type(error).__name__) from error


@contextmanager
def opened_picture(file: IO[bytes]) -> Iterator[Image.Image]:
    with as_decode_error():
        try:
            with _open(file) as image:
                yield image
        except UnidentifiedImageError:
            is_empty = not file.seek(0, io.SEEK_END)
            raise DecodeError("empty file" if is_empty else "not in a known image format") from None
        except Image.DecompressionBombError:
            raise DecodeError(f"larger than {MAX_TILED_PIXELS:,} pixels") from None


def _open(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if not (start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS) or b"avif" in start:
        return Image.open(file, formats=_FORMATS)
    HEIC.require()
    from pi_heif import HeifImageFile

    image = HeifImageFile(file)  # It is the primary image, which libheif turns upright.
    require_within_limit(image.height, image.width, None)
    return image


def as_viewed(image: Image.Image, channels: int = 3) -> Image.Image:
    image, mode = _eight_bit(image), "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def upright_size(image: Image.Image) -> Size:
    """Return the size from the header alone, so without an orientation at the end of a PNG file."""
    is_known = image.format != "PNG" or "exif" in image.info
    return image.size if is_known and _is_sideways(image) else (image.height, image.width)


def _is_sideways(image: Image.Image) -> bool:
    """Tell whether `image.size` has yet to be swapped. For a TIFF file, Pillow has done that."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return image.format != "TIFF" and orientation in SIDEWAYS_ORIENTATIONS


def fit(
    image: Image.Image, size: Size, stretch: bool = False, interpolation: str | None = None
) -> Image.Image:
    """Scale the image to cover `size` and crop its centre, or else stretch it to `size`."""
    if image.size == size[::-1]:
        return image
    method = Image.Resampling[(interpolation or "bilinear").upper()]
    return image.resize(size[::-1], method) if stretch else ImageOps.fit(image, size[::-1], method)


def _crop_region(image: Image.Image, region: Region, size: Size) -> Image.Image:
    if image.size != (marked := region.picture[::-1]):
        raise DecodeError("{}x{} pixels, but annotated as {}x{}".format(*image.size, *marked))
    shrinking = (region.edges[2] - region.edges[0]) / size[1]
    factor = min(max(round(shrinking), 1), max(image.size))  # `transform` does not smooth
    edges = tuple(edge / factor for edge in region.edges)
    return image.reduce(factor).transform(
        size[::-1], Image.Transform.EXTENT, edges, Image.Resampling.BILINEAR
    )


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey images and lay alpha on white, as Pillow's `convert` clips and drops them."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise DecodeError(f"values outside 0 to {white}")
        grey = np.rint(values * (255 / white)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
