"""pydicom reads the frames of a DICOM file, in the units of its modality and with bright high.

Headers name patients. So no text of a header, and no message of pydicom, leaves this module.
"""

import io
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.formats.base import (
    NotAnImage,
    Stacks,
    StoredValues,
    Volume,
    numeric_header,
    volume_format,
)
from ssl_trainers.datasets.decode.formats.dicom_codecs import decoder_for
from ssl_trainers.datasets.decode.formats.dicom_values import decoded_type, displayed
from ssl_trainers.datasets.decode.pictures import DecodeError, is_transient
from ssl_trainers.utils.extras import Extra

MAX_INFLATED = 500_000_000  # bytes of a file that is deflated as a whole, header and all
_EXTRA = Extra("medical", "pydicom", "DICOM")
_PIXELS = {
    0x7FE00010: "PixelData",
    0x7FE00008: "FloatPixelData",
    0x7FE00009: "DoubleFloatPixelData",
}
_IDENTIFIERS = {
    "patient": ("PatientID", "PatientName"),
    "study": ("StudyInstanceUID",),
    "series": ("SeriesInstanceUID",),
}
_MODALITIES = "CR CT DX ES IO MG MR NM OCT OP OPT PT PX RF RTIMAGE SM US XA XC"
_DRAWN_OVER_IMAGES = ("SEG", "RTDOSE")
_FIRST_ELEMENTS = {bytes([number, 0]) for number in (0, 1, 5, 8, 0x12, 0x16)}
_IS_READING = ContextVar("is_reading_dicom", default=False)

logging.getLogger("pydicom").addFilter(lambda _: not _IS_READING.get())


class _Opened(NamedTuple):
    dataset: Any  # all elements before the pixels
    syntax: Any
    file: IO[bytes]
    offset: int  # of the pixels in `file`
    element: dict[str, str]  # how pydicom's decoders are told of them; empty if there are none


def _open_volume(file: IO[bytes], _: Stacks | None) -> Volume:
    _EXTRA.require()
    from pydicom.pixels import as_pixel_options

    with _discreetly("its DICOM header is damaged"):
        dataset, syntax, file, offset, element = _read_header(file)
        modality = str(dataset.get("Modality"))
        _require_image(dataset, bool(element), modality)
        options = as_pixel_options(dataset, **element)
        count, (channels, dtype) = int(options["number_of_frames"]), decoded_type(dataset)
        shape = int(dataset.Rows), int(dataset.Columns), channels
        if min(count, *shape) < 1:
            raise DecodeError("it has no pixels")
        header, decoder = numeric_header("DICOM", shape, dtype), decoder_for(syntax)
        bits = count * shape[0] * shape[1] * int(dataset.SamplesPerPixel * dataset.BitsAllocated)
        identifiers = {kind: _raw(dataset, names) for kind, names in _IDENTIFIERS.items()}

    def frames(start: int) -> Iterator[StoredValues]:
        for number in range(start, count):
            with _discreetly("its DICOM pixels are cut short or damaged"):
                file.seek(offset)
                stored, _ = decoder.as_array(file, index=number, **options)
                values, window = displayed(stored, dataset, number)
            yield StoredValues(np.atleast_3d(values), header, window=window)

    return Volume(
        *(header, (count,) if count > 1 else (), frames, bits // 8),
        identifiers=identifiers,
        modality=modality if modality in _MODALITIES.split() else "other",
    )


def _read_header(file: IO[bytes]) -> _Opened:
    from pydicom import uid
    from pydicom.dataset import FileMetaDataset
    from pydicom.filereader import read_dataset, read_partial, read_preamble

    element: dict[str, str] = {}

    def is_at_pixels(tag: int, representation: str | None, _length: int) -> bool:
        if tag in _PIXELS:
            element.update(pixel_keyword=_PIXELS[tag], pixel_vr=representation or "")
        return tag in _PIXELS

    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if (syntax := meta.get("TransferSyntaxUID")) == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)  # pydicom would inflate without a limit
        file = io.BytesIO(inflater.decompress(file.read(), MAX_INFLATED))
        if inflater.unconsumed_tail:
            raise DecodeError(f"it inflates to more than {MAX_INFLATED / 1e9:g} GB")
        dataset = read_dataset(file, False, True, stop_when=is_at_pixels)
    else:
        file.seek(0)
        dataset = read_partial(file, is_at_pixels, force=True)
    if not syntax:  # Old files have no preamble and no meta information.
        is_little = dataset.original_encoding[1]
        syntax = uid.ImplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
    dataset.file_meta = FileMetaDataset(meta)
    dataset.file_meta.TransferSyntaxUID = syntax
    # The reader stops before the element's tag and length, and before its type if it states one.
    return _Opened(
        dataset, syntax, file, file.tell() + (12 if element.get("pixel_vr") else 8), element
    )


def _require_image(dataset: Any, has_pixels: bool, modality: str) -> None:
    if modality in _DRAWN_OVER_IMAGES:
        raise NotAnImage("it is a DICOM segmentation or dose, and no image")
    if not has_pixels:
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if not kind or "Image Storage" in kind.name:
            raise DecodeError("it ends before its pixels")
        raise NotAnImage("it is a DICOM file without pixels")


def _raw(dataset: Any, keywords: tuple[str, ...]) -> bytes:
    """Return the first of these elements that is filled, as bytes that pydicom never examines."""
    elements = (dataset.get_item(keyword) for keyword in keywords if keyword in dataset)
    texts = (one.value.strip(b" \0") for one in elements if isinstance(one.value, bytes))
    return next(filter(None, texts), b"")


@contextmanager
def _discreetly(reason: str) -> Iterator[None]:
    """Silence pydicom, and give `reason` for its errors. Its messages quote from headers."""
    warnings.filterwarnings("ignore", module=r"pydicom\b")  # `catch_warnings` is not for threads
    token = _IS_READING.set(True)
    try:
        yield
    except (DecodeError, MemoryError):
        raise
    except Exception as error:
        if is_transient(error):
            raise
        raise DecodeError(reason) from None
    finally:
        _IS_READING.reset(token)


def _is_dicom(start: bytes) -> bool:
    """A file without a preamble starts with a low element of group 2 or 8."""
    is_bare = start[:2] in (b"\2\0", b"\x08\0") and start[2:4] in _FIRST_ELEMENTS
    return start[128:132] == b"DICM" or is_bare


DICOM = volume_format("DICOM", _is_dicom, (".dcm", ".dicom", ".ima"), _open_volume, _EXTRA)
