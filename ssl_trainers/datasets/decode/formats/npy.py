"""A NumPy file holds one image, with its channels first or last."""

from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.formats.base import (
    Format,
    StoredValues,
    channels_last,
    channels_last_shape,
    numeric_header,
)
from ssl_trainers.datasets.decode.pictures import ImageHeader


def _read_header(file: IO[bytes]) -> ImageHeader:
    layout = np.lib.format
    is_first = layout.read_magic(file) == (1, 0)
    read = layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0
    shape, _, dtype = read(file)
    return numeric_header("NPY", channels_last_shape(shape, ""), dtype)


def _read_values(file: IO[bytes], header: ImageHeader) -> StoredValues:
    return StoredValues(channels_last(np.load(file, allow_pickle=False)), header)


NPY = Format("NPY", lambda start: start.startswith(b"\x93NUM"), _read_header, _read_values)
