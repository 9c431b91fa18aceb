"""The frames of all videos of a listing: scanned once, then read from the cache or sought."""

import json
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, BinaryIO

import numpy as np

from ssl_trainers.datasets.cache.entries import cached_entry, entry_path
from ssl_trainers.datasets.decode.decoder import Shape
from ssl_trainers.datasets.decode.pillow import may_pass
from ssl_trainers.datasets.sources.listing import file_stamp
from ssl_trainers.datasets.video.decode import MARK, UnreadableVideo, open_video
from ssl_trainers.datasets.video.sources import VideoListing
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.errors import DataChanged
from ssl_trainers.utils.keys import content_key, digest

_LONGEST_SKIP = 64  # frames; past a longer gap, seeking is cheaper than decoding on
_VERSION = 2  # raise it when the notes, or the frames that a video decodes to, change


class Footage:
    """Frames are read from files, not mapped, so memory does not grow with their number.

    Indexed like an array of images, it gives each video's middle frame.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, scan: "Scan", cached: bool) -> None:
        self.listing, self.rate, self.cached = scan.listing, scan.rate, cached
        self.shape = (len(self.listing.names), *scan.shape)
        self._frame_shape, self._entry = scan.shape, scan.entry(cached)
        self.notes: list[dict[str, Any]] = json.loads((self._entry / "notes.json").read_text())
        self.lengths = np.array([note.get("frames", 0) for note in self.notes])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        middles = [self.frames(row, self.lengths[[row]] // 2) for row in rows.ravel()]
        return np.reshape(middles, (*rows.shape, *self._frame_shape))

    def frames(self, row: int, numbers: np.ndarray) -> np.ndarray:
        """[*numbers.shape, H, W, C]"""
        distinct, places = np.unique(numbers, return_inverse=True)
        frames = np.empty((len(distinct), *self._frame_shape), np.uint8)
        if self.cached:
            self._read_into(frames, "pixels", row, distinct)
        else:
            self._seek_into(frames, row, distinct)
        return frames[places.reshape(numbers.shape)]

    def _read_into(self, records: np.ndarray, kind: str, row: int, numbers: np.ndarray) -> None:
        try:
            file = (self._entry / f"{row}.{kind}").open("rb", buffering=0)
        except FileNotFoundError:
            raise DataChanged(
                f"The cache of {self.listing.root} was removed while it was in use, perhaps "
                "because its videos changed. With the same videos, give the same command again."
            ) from None
        with file:
            for record, number in zip(records.reshape(len(numbers), -1), numbers, strict=True):
                file.seek(int(number) * record.nbytes)
                file.readinto(record.view(np.uint8).data)

    def _seek_into(self, frames: np.ndarray, row: int, numbers: np.ndarray) -> None:
        marks = np.empty(len(numbers), MARK)
        self._read_into(marks, "marks", row, numbers)
        runs = np.split(marks, np.flatnonzero(np.diff(numbers) > _LONGEST_SKIP) + 1)
        try:
            video = open_video(self.listing.path(row))
            frames[:] = [frame for run in runs for frame in video.fetch(self._frame_shape, run)]
        except UnreadableVideo as error:
            raise DataChanged(
                f"{self.listing.names[row]} changed while it was in use ({error}). "
                "Put the file back, then give the same command again."
            ) from None


class Scan:
    """One pass over a listing, at one shape and rate. It keeps each frame's pixels or its mark."""

    def __init__(self, source: str, listing: VideoListing, shape: Shape, rate: float) -> None:
        self.source, self.listing, self.shape, self.rate = source, listing, shape, rate
        videos = (open_video(listing.path(row)) for row in range(len(listing.names)))
        self._stamp = digest(file_stamp(file) for video in videos for file in video.files)
        self._abandoned = Event()

    def is_cached(self) -> bool:
        return entry_path(self._subject(True), self._stamp).is_dir()

    def entry(self, keep_pixels: bool) -> Path:
        """Scan, or recall the last scan unless a video that the system refused can now be read."""
        subject, build = self._subject(keep_pixels), partial(self._write, keep_pixels=keep_pixels)
        entry = cached_entry(subject, self._stamp, build)
        notes = json.loads((entry / "notes.json").read_text())
        if not any(note.get("may_pass") and self._reads(row) for row, note in enumerate(notes)):
            return entry
        shutil.rmtree(entry, ignore_errors=True)
        return cached_entry(subject, self._stamp, build)

    def _reads(self, row: int) -> bool:
        try:
            with open(os.devnull, "wb") as nowhere:
                return bool(self._write_one(row, nowhere, keep_pixels=False))
        except UnreadableVideo:
            return False

    def _subject(self, keep_pixels: bool) -> list[object]:
        source, shape, rate = Path(self.source).resolve(), self.shape, self.rate
        key = content_key(version=_VERSION, source=source, shape=shape, rate=rate, keep=keep_pixels)
        return ["videos", key]

    def _write(self, entry: Path, keep_pixels: bool) -> None:
        count = len(self.listing.names)
        log.info(f"{'Caching' if keep_pixels else 'Checking'} {count:,} videos of {self.source}")

        def examine(row: int) -> dict[str, Any]:
            path = entry / f"{row}.{'pixels' if keep_pixels else 'marks'}"
            try:
                with path.open("wb") as file:
                    return self._write_one(row, file, keep_pixels)
            except UnreadableVideo as error:
                path.unlink()
                return {"problem": str(error), "may_pass": may_pass(error)}

        pool = ThreadPoolExecutor(usable_cores())
        try:
            notes = list(with_progress(pool.map(examine, range(count)), "Reading videos", count))
        finally:  # after Ctrl-C, do not finish a long video first
            self._abandoned.set()
            pool.shutdown(cancel_futures=True)
            self._abandoned.clear()
        (entry / "notes.json").write_text(json.dumps(notes))

    def _write_one(self, row: int, file: BinaryIO, keep_pixels: bool) -> dict[str, Any]:
        video = open_video(self.listing.path(row))
        header, count = video.header(), 0
        for frame in video.scan(self.shape, self.rate):
            if self._abandoned.is_set():
                return {}
            file.write(
                frame.pixels.tobytes() if keep_pixels else np.array(frame.mark, MARK).tobytes()
            )
            count += 1
        return header._asdict() | {"frames": count, "checksum": _checksum(video.files)}


def _checksum(files: list[Path]) -> int:
    """Of the bytes, which unlike the pixels are the same under every version of the decoder."""
    checksum = 0
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return checksum
