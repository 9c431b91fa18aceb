"""A slice of a volume is handed on as a small file of its own, which is read as any other is.

The file has a line of JSON, and then the values. Its checksum is part of a run's fingerprint.
"""

import json
from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.formats.base import Format, StoredValues
from ssl_trainers.datasets.decode.pictures import ImageHeader

_MAGIC = b"\x93SLICE"


def slice_file(stored: StoredValues) -> bytes:
    values = stored.values
    if values.dtype == np.float32:  # Most scans hold whole numbers, which need half the room.
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int16)
        values = whole if np.array_equal(whole, values) else values
    notes = json.dumps([values.dtype.str, *stored[1:]])
    return b"".join([_MAGIC, notes.encode(), b"\n", values.tobytes()])


def _read_notes(file: IO[bytes]) -> list:
    return json.loads(file.readline().removeprefix(_MAGIC))


def _read_values(file: IO[bytes], header: ImageHeader) -> StoredValues:
    dtype, _, *notes = _read_notes(file)
    values = np.frombuffer(file.read(), dtype).reshape(header.height, header.width, header.bands)
    return StoredValues(values.astype(header.dtype), header, *notes)


SLICE = Format(
    "slice",
    lambda start: start.startswith(_MAGIC),
    lambda file: ImageHeader(*_read_notes(file)[1]),
    _read_values,
)
