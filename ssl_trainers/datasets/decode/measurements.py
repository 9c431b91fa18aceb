"""These readers give a file's header, or its values as stored: every channel, at full depth."""

from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.formats.base import StoredValues, numeric_header
from ssl_trainers.datasets.decode.formats.registry import format_of
from ssl_trainers.datasets.decode.formats.tiff import declared_nodata
from ssl_trainers.datasets.decode.pictures import (
    DecodeError,
    ImageHeader,
    as_decode_error,
    opened_picture,
    upright_size,
)

MAX_BYTES = 4_000_000_000  # of one file, decoded


def read_header(file: IO[bytes]) -> ImageHeader:
    """Describe a file without decoding it. `bands` is set unless it is an ordinary picture."""
    if found := format_of(file):
        with as_decode_error():
            return found.read_header(file)
    with opened_picture(file) as image:
        size, name = upright_size(image), image.format or ""
        if image.mode == "I":  # a deep PNM file
            return numeric_header(name, (*size, 1), np.dtype(np.int32))
        return ImageHeader(*size, name, image.mode)


def read_values(file: IO[bytes]) -> StoredValues:
    """Read a file as measurements. No channel is taken for transparency."""
    header = within_limit(read_header(file))
    if header.bands and header.format != "PPM":
        stored = read_stored(file, header)
        return stored._replace(values=stored.values[..., : header.bands])
    file.seek(0)
    try:
        with opened_picture(file) as image:
            plain = {"P": "RGB", "1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
            values = np.asarray(image.convert(plain) if plain else image)
    except DecodeError:
        if header.format != "TIFF":
            raise
        stored = read_stored(file, header)
        height, width, _ = stored.values.shape
        return stored._replace(header=header._replace(height=height, width=width))
    with as_decode_error():
        nodata = declared_nodata(file) if header.format == "TIFF" else None
    return StoredValues(np.atleast_3d(values), header, nodata)


def read_stored(file: IO[bytes], header: ImageHeader) -> StoredValues:
    """Read a file in one of the `FORMATS`, without Pillow, which drops bits and channels."""
    found = format_of(file)
    assert found
    with as_decode_error():
        return found.read_values(file, within_limit(header))


def within_limit(header: ImageHeader) -> ImageHeader:
    depth = (header.bands or 4) * np.dtype(header.dtype).itemsize
    require_room(header.height * header.width * depth)
    return header


def require_room(decoded_bytes: int) -> None:
    if decoded_bytes > MAX_BYTES:
        raise DecodeError(f"decodes to more than {MAX_BYTES / 1e9:g} GB")
