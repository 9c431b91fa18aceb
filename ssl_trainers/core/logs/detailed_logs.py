"""A method's records of every step are stored as headerless arrays that `numpy.memmap` opens."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Sampler
from ssl_trainers.utils.files import write_json


class DetailedLogs:
    """Row t is of the step that follows t others; rows not yet reached are zero.

    `fids` holds the paths of the batch's images. Beside each file, NAME.json has `dtype`, `shape`.
    """

    def __init__(self, folder: Path, images: ImageSet, sampler: Sampler, total: int) -> None:
        self._folder, self._images, self._sampler, self._total = folder, images, sampler, total
        self._files: dict[str, BinaryIO] = {}

    def write(self, step: int, values: np.ndarray, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Steps follow each other. `values` are those of all records, flat and in turn."""
        if not self._files:
            self._paths = np.array([os.fsencode(path) for path in self._images.paths])
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes.values()]))
        rows = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=False)}
        for name, row in (rows | {"fids": self._paths[self._sampler(step)]}).items():
            if name not in self._files:
                self._files[name] = self._open(name, row, step)
            # Plain writes: a full disk is then an error, where a map would crash the process.
            self._files[name].write(row.tobytes())

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _open(self, name: str, row: np.ndarray, step: int) -> BinaryIO:
        path = self._folder / name
        path.touch()
        file = path.open("rb+")
        file.truncate(step * row.nbytes)  # what a killed process wrote beyond its checkpoint
        file.truncate(self._total * row.nbytes)
        file.seek(step * row.nbytes)
        description = {"dtype": row.dtype.str, "shape": [self._total, *row.shape]}
        write_json(path.with_suffix(".json"), description)
        return file
