"""This module writes HDF5 files so that a full disk is an error and not a crash."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ssl_trainers.utils.files import atomic_path


class _DeferredErrors(io.FileIO):
    """This file hides a failed write from HDF5, which would crash the process on closing."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._deferring():
            while rest and not self.failure:  # the system may take only a part
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # a copy, whose traceback holds none of HDF5's buffers
            self.failure = self.failure or OSError(error.errno, error.strerror)


@contextmanager
def new_hdf5(path: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield an `h5py.File` that replaces `path` once it is whole, and a check.

    The check raises if a write has failed, so call it between long steps.
    """
    import h5py  # slow to import

    with atomic_path(path) as scratch, _DeferredErrors(scratch, "r+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.check
        finally:
            stream.check()
