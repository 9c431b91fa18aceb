"""NiBabel reads a NIfTI file as slices, which lie as in DICOM however the file orders its axes."""

import gzip
import io
import logging
import math
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ssl_trainers.datasets.decode.formats.base import (
    Stacks,
    StoredValues,
    Volume,
    numeric_header,
    range_of,
    volume_format,
)
from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.utils.extras import Extra

_EXTRA = Extra("medical", "nibabel", "NIfTI")
_GZIP, _MOST_DEFLATED = b"\x1f\x8b", 1032  # gzip cannot shrink anything more than so many times
# A file starts with the size of its header, which tells the version and the byte order.
_STARTS = {struct.pack(f"{order}i", size): size for size in (348, 540) for order in "<>"}
_AXIAL, _THICK = 2, 1.5  # voxels that are so much longer along one axis were acquired across it
_REPAIRS = logging.Logger("NIfTI repairs", logging.CRITICAL + 1)  # NiBabel would print each one


def _open_volume(file: IO[bytes], stacks: Stacks | None) -> Volume:
    _EXTRA.require()
    from nibabel.arrayproxy import ArrayProxy
    from nibabel.orientations import apply_orientation
    from nibabel.volumeutils import apply_read_scaling

    file_bytes = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_packed = file.read(2) == _GZIP
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file
    stated = _read_header(stream)
    dtype, shape = stated.get_data_dtype(), _five_axes(stated.get_data_shape(), stacks)
    offset = max(stated.get_data_offset(), stated.single_vox_offset)
    stored_bytes = math.prod(shape) * dtype.itemsize
    if offset + stored_bytes > file_bytes * (_MOST_DEFLATED if is_packed else 1):
        raise DecodeError("it is shorter than its header says")
    voxels = ArrayProxy(stream, (shape, dtype, offset), mmap=False)

    turns = _turns_to_ras(stated)
    stored_axes = np.argsort(turns[:, 0]).tolist()  # of those that point right, forward and up
    lengths = [shape[axis] for axis in stored_axes]
    across = _slice_axis(lengths, stated["pixdim"][1:4][stored_axes])
    width, height = (length for axis, length in enumerate(lengths) if axis != across)
    depth, times, colours = lengths[across], shape[3], len(dtype.names or ())
    # One type serves all files, as it is a matter of chance which of them are scaled.
    read_as = np.dtype(np.uint8 if colours else np.float32 if dtype.kind in "iuf" else dtype)
    header = numeric_header("NIfTI", (height, width, shape[4] * max(colours, 1)), read_as)
    is_in_order = stored_axes[across] == 2 and turns[2, 1] > 0 and shape[4] == 1
    shown = float(stated["cal_min"]), float(stated["cal_max"])

    def as_slice(plane: np.ndarray) -> StoredValues:
        plane = plane.swapaxes(0, 1)[::-1, ::-1]  # the front or the head is up, as is usual
        if colours:
            return StoredValues(
                structured_to_unstructured(plane).reshape(height, width, -1), header
            )
        values = apply_read_scaling(plane, *stated.get_slope_inter()).astype(np.float32)
        window = shown if shown[0] < shown[1] else range_of(values)
        return StoredValues(values, header, window=window)

    def slices(start: int) -> Iterator[StoredValues]:
        step = 1 if is_in_order else depth
        for time, first in (divmod(n, depth) for n in range(start, times * depth, step)):
            block = voxels[:, :, slice(first, first + 1) if is_in_order else slice(None), time]
            yield from map(as_slice, np.moveaxis(apply_orientation(block, turns), across, 0))

    run = times * depth if is_packed else 1 if is_in_order else depth
    return Volume(header, (times, depth) if times > 1 else (depth,), slices, stored_bytes, run)


def _read_header(stream: IO[bytes]) -> Any:
    """Read the header without its extensions, which may hold whole DICOM headers."""
    import nibabel

    start = stream.read(4)
    if start not in _STARTS:
        raise DecodeError("not in a known image format")
    kind = nibabel.Nifti1Header if _STARTS[start] == 348 else nibabel.Nifti2Header
    header = kind(start + stream.read(_STARTS[start] - len(start)), check=False)
    header.check_fix(_REPAIRS)
    return header


def _five_axes(shape: tuple[int, ...], stacks: Stacks | None) -> tuple[int, ...]:
    """Return the lengths of three axes of space, of time and of channels."""
    if len(shape) < 2 or min(shape) < 1 or math.prod(shape[5:]) > 1:
        raise DecodeError(f"its shape is {shape}, which is not that of a volume")
    *space, times, channels = (*shape, 1, 1, 1)[:5]
    return (*space, 1, times * channels) if stacks == "channels" else (*space, times, channels)


def _turns_to_ras(header: Any) -> np.ndarray:
    """Return, for each stored axis, the nearest of right, forward and up, and 1 or −1 along it."""
    from nibabel.orientations import io_orientation

    affine = header.get_best_affine()
    if not (np.isfinite(affine).all() and np.linalg.det(affine)):
        affine = np.diag([-1.0, 1, 1, 1])  # as NiBabel takes a file that states none
    return io_orientation(affine)


def _slice_axis(lengths: list[int], spacings: np.ndarray) -> int:
    """Slices are axial, unless the scan was acquired as thick slices in another plane."""
    if lengths[_AXIAL] > 1 and 1 in lengths:
        return lengths.index(1)
    _, middle, thickest = np.argsort(spacings)
    is_thick = spacings[thickest] >= _THICK * spacings[middle] and lengths[_AXIAL] > 1
    return int(thickest) if is_thick else _AXIAL


def _is_nifti(start: bytes) -> bool:
    return start.startswith((_GZIP, *_STARTS))


NIFTI = volume_format("NIfTI", _is_nifti, (".nii", ".nii.gz"), _open_volume, _EXTRA)
