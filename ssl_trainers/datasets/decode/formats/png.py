"""imagecodecs reads PNG files of 16 bits, whose colours Pillow would reduce to eight."""

from typing import IO

import numpy as np
from PIL import ExifTags

from ssl_trainers.datasets.decode.formats.base import Format, StoredValues, numeric_header
from ssl_trainers.datasets.decode.pictures import ImageHeader, opened_picture, upright_size

_DEPTH, _COLOUR_TYPE = 24, 25  # places in the header
_CHANNELS = {0: 1, 2: 3}  # by colour type; transparency marks a picture


def _is_deep_png(start: bytes) -> bool:
    return start.startswith(b"\x89PNG") and start[_DEPTH:_COLOUR_TYPE] == b"\x10"


def _read_header(file: IO[bytes]) -> ImageHeader:
    count = _CHANNELS.get(file.read(_COLOUR_TYPE + 1)[-1])
    file.seek(0)
    with opened_picture(file) as image:
        if count:
            return numeric_header("PNG", (*upright_size(image), count), np.dtype(np.uint16))
        return ImageHeader(*upright_size(image), "PNG", image.mode)


def _read_values(file: IO[bytes], header: ImageHeader) -> StoredValues:
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    file.seek(0)
    with opened_picture(file) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return StoredValues(values, header, orientation=orientation)


DEEP_PNG = Format("PNG", _is_deep_png, _read_header, _read_values)
