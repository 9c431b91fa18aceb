"""The slices of a volume and the rows of a Parquet file are its parts, which are read by number.

A compressed file gives its parts only in order. One pass is enough to fill the cache of pixels, but
shuffling would decompress it again and again. So a file that is read in that way is unpacked into
the cache, once.
"""

import math
import threading
import weakref
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.cache.entries import cached_entry, entry_path, fits_in_cache
from ssl_trainers.datasets.decode.pictures import (
    DecodeError,
    ImageHeader,
    as_decode_error,
    is_transient,
)
from ssl_trainers.datasets.sources.listing import Listing, file_stamp
from ssl_trainers.utils.console import log

_TOLERATED_PASSES = 4  # that are wasted on a file before it is unpacked; `inspect` wastes fewer
_RECENT_BYTES, _OPEN_BYTES = 128 << 20, 512 << 20
_LEAST_PART, _LEAST_OPEN = 256, 32 << 20  # bytes that each counts for, which bounds their number

PartsFrom = Callable[[int], Iterator[bytes]]  # each part is a file in a format that can be read


class Container(NamedTuple):
    """This record describes a file that holds several images."""

    shape: tuple[int, ...]  # of the axes that number its parts
    starts: Sequence[int]  # the parts at which reading can begin
    open: Callable[[IO[bytes]], PartsFrom]
    reading: str  # tells apart the ways to read one file
    size: int  # bytes of all parts
    held: int = 0  # bytes in memory while it is read
    header: ImageHeader | None = None  # of every part, if they are alike

    @property
    def part_count(self) -> int:
        return math.prod(self.shape)


class _Recent:
    """This mapping forgets what was used longest ago, once it holds more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size, self._lock = limit, 0, threading.Lock()
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def pop(self, key: Hashable) -> Any:
        with self._lock:
            value, size = self._items.pop(key, (None, 0))
            self._size -= size
        return value

    def put(self, key: Hashable, value: Any, size: int) -> None:
        self.pop(key)
        with self._lock:
            self._items[key] = value, size
            self._size += size
            # Two stay, as threads meet at the end of one file and the start of the next.
            while self._size > self._limit and len(self._items) > 2:
                self._size -= self._items.popitem(last=False)[1][1]


_recent_parts, _open_files = _Recent(_RECENT_BYTES), _Recent(_OPEN_BYTES)


class _Cursor:
    """A cursor is an open file, and the place up to which it has been read."""

    def __init__(self, file: IO[bytes], container: Container) -> None:
        weakref.finalize(self, file.close)
        self.file_bytes = file.seek(0, 2)
        with as_decode_error():
            self._parts_from = container.open(file)
        self._parts: Iterator[bytes] = iter(())
        self.position = -1

    def move_to(self, start: int) -> None:
        self._parts, self.position = self._parts_from(start), start

    def read(self) -> bytes:
        with as_decode_error():
            part = next(self._parts)
        self.position += 1
        return part


class PartReader:
    """The reader gives the parts of one file, in any order and to several threads."""

    def __init__(self, files: Listing, row: int, container: Container) -> None:
        self.container, self._files, self._row = container, files, row
        self._place, self._lock = files.place(row), threading.Lock()
        self._subject = ["parts", *self._place, container.reading]
        self._wasted = 0  # parts that were decompressed only to reach others
        self._failures: dict[int, tuple[int, str]] = {}  # by start: the first bad part, and why
        self._entry: Path | None = None
        self._is_new = True

    def __call__(self, number: int) -> bytes:
        with self._lock:
            if not self._entry and self._is_time_to_unpack():
                self._entry = cached_entry(self._subject, file_stamp(self._place[0]), self._unpack)
            if not self._entry:
                return self._read(number)
        with (self._entry / "ends").open("rb") as ends, (self._entry / "parts").open("rb") as parts:
            ends.seek(8 * number)
            first, last = np.frombuffer(ends.read(16), "<i8").tolist()
            parts.seek(first)
            if part := parts.read(last - first):
                return part
        with self._lock:  # It is empty or damaged, and the file itself tells which.
            return self._read(number)

    def _is_time_to_unpack(self) -> bool:
        is_new, self._is_new = self._is_new, False
        if is_new:  # An earlier command may have unpacked it.
            return entry_path(self._subject, file_stamp(self._place[0])).is_dir()
        if self._wasted <= _TOLERATED_PASSES * self.container.part_count:
            return False
        self._wasted = 0
        if not (fits := fits_in_cache(self._subject, "", self.container.size, math.inf)):
            _warn_of_no_room()
        return fits

    def _read(self, number: int) -> bytes:
        if (part := _recent_parts.pop((self, number))) is None:
            part = self._decompress(number)
        _recent_parts.put((self, number), part, len(part) + _LEAST_PART)
        return part

    def _decompress(self, number: int) -> bytes:
        container, is_in_archive = self.container, bool(self._place[1])
        start = container.starts[bisect_right(container.starts, number) - 1]
        if (failure := self._failures.get(start)) and number >= failure[0]:
            raise DecodeError(failure[1])
        if not (cursor := _open_files.pop(self)):
            cursor = _Cursor(self._files.open(self._row), container)
            self._wasted += container.part_count * is_in_archive  # a member is read whole
        if not start <= cursor.position <= number:
            cursor.move_to(start)
        try:
            while (position := cursor.position) < number:
                _recent_parts.put((self, position), part := cursor.read(), len(part) + _LEAST_PART)
                self._wasted += 1
            part = cursor.read()
        except DecodeError as error:
            if not is_transient(error):
                self._failures[start] = cursor.position, str(error)
            raise
        if cursor.position < container.part_count:
            held = container.held + cursor.file_bytes * is_in_archive
            _open_files.put(self, cursor, max(held, _LEAST_OPEN))
        return part

    def _unpack(self, entry: Path) -> None:
        ends = [0]
        with (entry / "parts").open("wb") as parts:
            for number in range(self.container.part_count):
                part = b""
                with suppress(DecodeError):
                    part = self._decompress(number)
                ends.append(ends[-1] + parts.write(part))
        (entry / "ends").write_bytes(np.array(ends, "<i8").tobytes())


@cache
def _warn_of_no_room() -> None:
    log.warning(
        "The cache has no room to unpack the volumes or Parquet files, so streaming them is slow. "
        "Point SSL_TRAINERS_CACHE at a folder with more."
    )
