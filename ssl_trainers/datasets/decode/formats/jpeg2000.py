"""imagecodecs reads the JPEG 2000 files whose bits Pillow would shift, or drop."""

import struct
from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.formats.base import Format, StoredValues, numeric_header
from ssl_trainers.datasets.decode.pictures import DecodeError, ImageHeader, opened_picture

_CONTAINER = b"\0\0\0\x0cjP  \r\n\x87\n"
_CODESTREAM = b"\xff\x4f\xff\x51"
# The SIZ segment has the far and the near corner, the channels, and the first one's sign and depth.
_SIZ = struct.Struct(">8x4I16xHB")
_SEARCHED = 4 << 20  # bytes, as metadata may come before the codestream


def stated_layout(content: bytes) -> tuple[tuple[int, int, int], np.dtype]:
    """Return the shape [H, W, C] and the dtype that the codestream decodes to."""
    if (start := content.find(_CODESTREAM)) < 0:
        raise DecodeError("it has no JPEG 2000 codestream")
    right, bottom, left, top, channels, depth = _SIZ.unpack_from(content, start)
    is_signed, bits = depth >> 7, (depth & 127) + 1
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4
    return (bottom - top, right - left, channels), np.dtype(f"{'ui'[is_signed]}{size}")


def _read_header(file: IO[bytes]) -> ImageHeader:
    shape, dtype = stated_layout(file.read(_SEARCHED))
    if dtype != np.uint8 or shape[-1] > 4:
        return numeric_header("JPEG2000", shape, dtype)
    file.seek(0)
    with opened_picture(file) as image:
        return ImageHeader(*shape[:2], "JPEG2000", image.mode)


def _read_values(file: IO[bytes], header: ImageHeader) -> StoredValues:
    import imagecodecs

    return StoredValues(np.atleast_3d(imagecodecs.jpeg2k_decode(file.read(), planar=False)), header)


JPEG2000 = Format(
    "JPEG2000",
    lambda start: start.startswith((_CONTAINER, _CODESTREAM)),
    _read_header,
    _read_values,
)
