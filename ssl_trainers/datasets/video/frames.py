"""The frames of a listing's videos are scanned once, then read from the cache or sought again."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from ssl_trainers.datasets.cache.entries import fits_in_cache, rechecked_entry
from ssl_trainers.datasets.decode.decoder import Shape
from ssl_trainers.datasets.decode.pictures import DecodeError, is_transient
from ssl_trainers.datasets.sources.listing import Listing, file_checksum, file_stamp
from ssl_trainers.datasets.video.decode import MARK, open_video
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.errors import DataChanged
from ssl_trainers.utils.keys import content_key, digest

_LONGEST_SKIP = 64  # frames; past a longer gap, seeking is cheaper than decoding on
_VERSION = 2  # raise it when the notes, or the frames that a video decodes to, change


class VideoFrames:
    """This store gives any frames of a video or, indexed like an array, each video's middle frame.

    It caches the pixels if they fit, and otherwise a mark by which each frame can be sought. Files
    are read, not mapped, so memory does not grow with the number of frames.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self,
        source: str,
        listing: Listing,
        shape: Shape,
        rate: float,
        cache_gb: float,
        seconds: float,
    ) -> None:
        """Scan the videos, or recall the last scan. `seconds` estimates their total length."""
        self.shape, self.rate = (len(listing.names), *shape), rate
        self._source, self._listing, self._frame_shape = source, listing, shape
        self._abandoned = Event()
        videos = (open_video(listing.path(row)) for row in range(len(listing.names)))
        stamp = digest(file_stamp(file) for video in videos for file in video.files)
        size = seconds * rate * math.prod(shape)
        self.cached = fits_in_cache(self._subject(True), stamp, size, cache_gb)
        self._suffix = "pixels" if self.cached else "marks"
        self._entry = rechecked_entry(self._subject(self.cached), stamp, self._scan, self._is_stale)
        self.notes: list[dict[str, Any]] = json.loads((self._entry / "notes.json").read_text())
        self.lengths = np.array([note.get("frames", 0) for note in self.notes])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        middles = [self.frames(row, self.lengths[[row]] // 2) for row in rows.ravel()]
        return np.reshape(middles, (*rows.shape, *self._frame_shape))

    def frames(self, row: int, numbers: np.ndarray) -> np.ndarray:
        """Return those frames of one video, as [*numbers.shape, H, W, C]."""
        distinct, places = np.unique(numbers, return_inverse=True)
        frames = np.empty((len(distinct), *self._frame_shape), np.uint8)
        (self._read_into if self.cached else self._seek_into)(frames, row, distinct)
        return frames[places.reshape(numbers.shape)]

    def _read_into(self, records: np.ndarray, row: int, numbers: np.ndarray) -> None:
        try:
            file = (self._entry / f"{row}.{self._suffix}").open("rb", buffering=0)
        except FileNotFoundError:
            raise DataChanged(
                f"The cache of {self._listing.folder} was removed while it was in use, perhaps "
                "because its videos changed. With the same videos, give the same command again."
            ) from None
        with file:
            for record, number in zip(records.reshape(len(numbers), -1), numbers, strict=True):
                file.seek(int(number) * record.nbytes)
                file.readinto(record.view(np.uint8).data)

    def _seek_into(self, frames: np.ndarray, row: int, numbers: np.ndarray) -> None:
        marks = np.empty(len(numbers), MARK)
        self._read_into(marks, row, numbers)
        runs = np.split(marks, np.flatnonzero(np.diff(numbers) > _LONGEST_SKIP) + 1)
        try:
            video = open_video(self._listing.path(row))
            frames[:] = [frame for run in runs for frame in video.fetch(self._frame_shape, run)]
        except DecodeError as error:
            raise self._listing.changed(row, error) from None

    def _subject(self, keep: bool) -> list[object]:
        source, shape = Path(self._source).resolve(), self._frame_shape
        key = content_key(version=_VERSION, source=source, shape=shape, rate=self.rate, keep=keep)
        return ["videos", key]

    def _is_stale(self, entry: Path) -> bool:
        """Tell whether a video that the system refused at the last scan can be read by now."""
        notes = json.loads((entry / "notes.json").read_text())
        refused = (row for row, note in enumerate(notes) if note.get("may_pass"))
        return any("problem" not in self._scan_video(row, Path(os.devnull)) for row in refused)

    def _scan(self, entry: Path) -> None:
        count = len(self._listing.names)
        log.info(f"{'Caching' if self.cached else 'Checking'} {count:,} videos of {self._source}")

        def scan_one(row: int) -> dict[str, Any]:
            note = self._scan_video(row, path := entry / f"{row}.{self._suffix}")
            if "problem" in note:
                path.unlink()
            return note

        pool = ThreadPoolExecutor(usable_cores())
        try:
            notes = list(with_progress(pool.map(scan_one, range(count)), "Reading videos", count))
        finally:  # after Ctrl-C, do not finish a long video first
            self._abandoned.set()
            pool.shutdown(cancel_futures=True)
            self._abandoned.clear()
        (entry / "notes.json").write_text(json.dumps(notes))

    def _scan_video(self, row: int, out: Path) -> dict[str, Any]:
        """Write one video's pixels or marks to `out`, and return its entry in `notes`."""
        try:
            with out.open("wb") as file:
                video = open_video(self._listing.path(row))
                header, count = video.header(), 0
                for frame in video.scan(self._frame_shape, self.rate):
                    if self._abandoned.is_set():
                        return {}
                    record = frame.pixels if self.cached else np.array(frame.mark, MARK)
                    file.write(record.tobytes())
                    count += 1
        except DecodeError as error:
            return {"problem": str(error), "may_pass": is_transient(error)}
        checksum = 0  # of the bytes, which unlike the pixels do not depend on the decoder's version
        for path in video.files:
            with path.open("rb") as stored:
                checksum = file_checksum(stored, checksum)
        return header._asdict() | {"frames": count, "checksum": checksum}
