"""The start of a file tells its format. A file in none of these formats is left to Pillow."""

from typing import IO

from ssl_trainers.datasets.decode.formats.base import Format
from ssl_trainers.datasets.decode.formats.dicom import DICOM
from ssl_trainers.datasets.decode.formats.jpeg2000 import JPEG2000
from ssl_trainers.datasets.decode.formats.nifti import NIFTI
from ssl_trainers.datasets.decode.formats.npy import NPY
from ssl_trainers.datasets.decode.formats.png import DEEP_PNG
from ssl_trainers.datasets.decode.formats.slices import SLICE
from ssl_trainers.datasets.decode.formats.tiff import TIFF
from ssl_trainers.datasets.decode.pictures import as_decode_error

# DICOM comes early, because its preamble may be the start of a TIFF file.
FORMATS = (SLICE, DICOM, TIFF, NPY, DEEP_PNG, JPEG2000, NIFTI)
MEDICAL = (DICOM.name, NIFTI.name)
START_BYTES = 132


def format_of(file: IO[bytes]) -> Format | None:
    """Return the file's format, and leave the file at its start."""
    file.seek(0)
    with as_decode_error():
        start = file.read(START_BYTES)
    file.seek(0)
    return next((one for one in FORMATS if one.recognises(start)), None)
