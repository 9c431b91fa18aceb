"""One pass over a listing: which files decode, their checksums and, if wanted, their pixels."""

import json
import math
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ssl_trainers.datasets.cache.entries import cached_entry, entry_path
from ssl_trainers.datasets.decode.cutting import Cut
from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.pillow import Original, UnreadableImage, may_pass
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.keys import content_key

_BLOCK_BYTES = 32 << 20  # decoded pixels held at once, unless one file is larger
_ARRAYS = ("checksums", "sizes", "starts", "corners")
_NOTES = ("problems", "doubtful", "reduced", "holes", "gaps")
_VERSION = 2  # raise it when the notes, or the pixels that a file decodes to, change


@dataclass(frozen=True)
class Survey:
    """Every listed file has a row and at least one tile, which is blank if it is unreadable."""

    checksums: np.ndarray
    sizes: np.ndarray  # upright height and width
    starts: np.ndarray  # [files + 1]: the first tile of each
    corners: np.ndarray  # [tiles, 2]
    formats: dict[str, int]
    modes: dict[str, int]
    problems: dict[int, str]  # why a row cannot be used
    doubtful: dict[int, str]  # the problems that may pass, such as a missing permission
    reduced: dict[int, int]  # the channels of measurements that were read as pictures
    holes: dict[int, int]  # how many tiles were left out
    gaps: dict[int, int]  # how many values were filled
    pixels: Path | None  # the tiles, one after another


class _Examined(NamedTuple):
    cut: Cut
    original: Original
    checksum: int


class _Problem(NamedTuple):
    reason: str
    may_pass: bool


def checksum_of(file: IO[bytes]) -> int:
    file.seek(0)
    checksum = 0
    while block := file.read(1 << 16):
        checksum = zlib.crc32(block, checksum)
    return checksum


def is_cached(source: str, listing: Listing, decoder: Decoder) -> bool:
    return entry_path(_subject(source, decoder, True), listing.stamp).is_dir()


def survey(source: str, listing: Listing, decoder: Decoder, keep: bool, largest: int = 0) -> Survey:
    """Survey the files, or recall the last survey. With `keep`, the pixels are cached too.

    `largest` is about the most pixels that a decoded file holds while it waits to be written.
    """

    def build(entry: Path) -> None:
        log.info(f"{'Caching' if keep else 'Checking'} {len(listing.names):,} files of {source}")
        with (entry / "pixels").open("wb") if keep else nullcontext() as kept:
            _write_survey(_examined(listing, decoder, largest), decoder, entry, kept)

    def recall(entry: Path) -> Survey:
        notes = json.loads((entry / "notes.json").read_text())
        notes |= {name: {int(row): v for row, v in notes[name].items()} for name in _NOTES}
        arrays = {name: np.load(entry / f"{name}.npy") for name in _ARRAYS}
        return Survey(**arrays, **notes, pixels=entry / "pixels" if keep else None)

    subject = _subject(source, decoder, keep)
    found = recall(entry := cached_entry(subject, listing.stamp, build))
    retried = (_examine(listing, decoder, row) for row in found.doubtful)
    if all(isinstance(again, _Problem) and again.may_pass for again in retried):
        return found
    shutil.rmtree(entry, ignore_errors=True)
    return recall(cached_entry(subject, listing.stamp, build))


def _subject(source: str, decoder: Decoder, keep: bool) -> list[object]:
    path = os.path.realpath(source)
    return ["survey", content_key(version=_VERSION, source=path, decoder=decoder, keep=keep)]


def _examine(listing: Listing, decoder: Decoder, row: int) -> _Examined | _Problem:
    try:
        with listing.open(row) as file:
            return _Examined(*decoder(file, listing.region(row)), checksum_of(file))
    except (UnreadableImage, OSError) as error:
        return _Problem(str(error), may_pass(error))


def _examined(listing: Listing, decoder: Decoder, largest: int) -> Iterator[_Examined | _Problem]:
    """For each file in turn, what it holds or why it cannot be read."""
    examine = partial(_examine, listing, decoder)
    depth = decoder.bands * np.dtype(decoder.dtype).itemsize
    at_once = max(1, _BLOCK_BYTES // (max(largest, math.prod(decoder.size)) * depth))
    threads = min(usable_cores(), at_once)
    share, count = min(64, at_once // threads), len(listing.names)
    starts = range(0, count, share * threads)
    with ThreadPoolExecutor(threads) as pool:
        for start in with_progress(starts, "Reading images", len(starts)):
            block = range(start, min(start + share * threads, count))
            shares = [block[first : first + share] for first in range(0, len(block), share)]
            for results in pool.map(lambda rows: list(map(examine, rows)), shares):
                while results:  # popped, so that no large image outlives its turn
                    yield results.pop(0)


def _write_survey(
    files: Iterator[_Examined | _Problem], decoder: Decoder, entry: Path, kept: IO[bytes] | None
) -> None:
    """Plain writes: a full disk is then an error, where a memory map would crash the process."""
    blank = Cut(np.zeros(decoder.shape, decoder.dtype), decoder.size, [(0, 0)])
    checksums: list[int] = []
    sizes, starts, corners = [], [0], []
    notes: dict[str, dict[int, object]] = {name: {} for name in _NOTES}
    formats: Counter[str] = Counter()
    modes: Counter[str] = Counter()
    for found in files:
        row = len(checksums)
        if isinstance(found, _Problem):
            notes["problems"][row] = found.reason
            if found.may_pass:
                notes["doubtful"][row] = found.reason
            found = _Examined(blank, Original(0, 0, "", ""), 0)
        else:
            formats[found.original.format] += 1
            modes[found.original.mode] += 1
        if found.original.is_measured and not decoder.reading.is_measured:
            notes["reduced"][row] = found.original.bands
        if found.cut.holes:
            notes["holes"][row] = found.cut.holes
        if found.cut.gaps:
            notes["gaps"][row] = found.cut.gaps
        checksums.append(found.checksum)
        sizes.append(found.original[:2])
        corners += found.cut.corners
        starts.append(len(corners))
        if kept:
            kept.writelines(found.cut.tile(n).tobytes() for n in range(len(found.cut.corners)))
        del found  # before the next is decoded
    arrays = np.array(checksums, np.uint32), np.array(sizes), np.array(starts), np.array(corners)
    for name, values in zip(_ARRAYS, arrays, strict=True):
        np.save(entry / f"{name}.npy", values)
    (entry / "notes.json").write_text(json.dumps({"formats": formats, "modes": modes, **notes}))
