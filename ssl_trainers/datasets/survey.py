"""One pass over a listing: which files decode, their checksums and, if wanted, their pixels."""

import json
import os
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssl_trainers.console import log, with_progress
from ssl_trainers.datasets.cache import cached_entry, entry_path
from ssl_trainers.datasets.decode import Original, Size, UnreadableImage, decode
from ssl_trainers.datasets.listing import Listing

Shape = tuple[int, int, int]  # height, width, channels

_CHECK_SHAPE = (1, 1, 3)  # without pixels to keep, the smallest decode finds the same faults
_BLOCK_BYTES = 32 << 20  # decoded pixels held at once


@dataclass(frozen=True)
class Survey:
    """Arrays have a row per listed file, readable or not."""

    checksums: np.ndarray
    sizes: np.ndarray  # upright height and width
    formats: dict[str, int]
    modes: dict[str, int]
    problems: dict[int, str]  # why a row cannot be used
    pixels: np.ndarray | None  # memory-mapped


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_file(listing: Listing, row: int) -> bytes:
    try:
        return listing.read(row)
    except Exception as error:  # a damaged or encrypted zip member is no OSError
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def typical_size(listing: Listing) -> Size | None:
    """The median size of a spread of files; None if none of them can be read."""
    sizes = []
    for row in np.unique(np.linspace(0, len(listing.names) - 1, 32).astype(int)):
        try:
            sizes.append(decode(read_file(listing, row), _CHECK_SHAPE[:2])[1][:2])
        except UnreadableImage:
            continue
    if not sizes:
        return None
    height, width = np.median(sizes, axis=0)
    return int(height), int(width)


def is_surveyed(source: str, listing: Listing, shape: Shape | None) -> bool:
    return entry_path(_subject(source, listing, shape), listing.stamp).is_dir()


def survey(source: str, listing: Listing, shape: Shape | None) -> Survey:
    """Survey the files, or recall the last survey. With a `shape`, the pixels are cached too."""

    def build(entry: Path) -> None:
        log.info(f"{'Caching' if shape else 'Checking'} {len(listing.names):,} files of {source}")
        _write_survey(listing, shape, entry)

    entry = cached_entry(_subject(source, listing, shape), listing.stamp, build)
    notes = json.loads((entry / "notes.json").read_text())
    pixels = None
    if shape:
        pixels = np.memmap(entry / "pixels", np.uint8, "r", shape=(len(listing.names), *shape))
    return Survey(
        np.load(entry / "checksums.npy"),
        np.load(entry / "sizes.npy"),
        notes["formats"],
        notes["modes"],
        {int(row): reason for row, reason in notes["problems"].items()},
        pixels,
    )


def _subject(source: str, listing: Listing, shape: Shape | None) -> list[object]:
    return ["stretched" if listing.stretch else "survey", Path(source).resolve(), shape]


def _write_survey(listing: Listing, shape: Shape | None, entry: Path) -> None:
    count = len(listing.names)
    height, width, channels = shape or _CHECK_SHAPE
    checksums = np.zeros(count, np.uint32)
    sizes = np.zeros((count, 2), np.int32)
    problems: dict[int, str] = {}
    formats: Counter[str] = Counter()
    modes: Counter[str] = Counter()

    def examine(rows: range) -> tuple[np.ndarray, list[Original]]:
        pixels = np.zeros((len(rows), height, width, channels), np.uint8)
        originals = []
        for position, row in enumerate(rows):
            try:
                content = read_file(listing, row)
                pixels[position], original = listing.decode(row, content, pixels.shape[1:])
            except UnreadableImage as error:
                problems[row] = str(error)
                continue
            checksums[row], sizes[row] = zlib.crc32(content), original[:2]
            originals.append(original)
        return pixels, originals

    threads = usable_cores()
    share = min(64, max(1, _BLOCK_BYTES // (threads * height * width * channels)))
    starts = range(0, count, share * threads)
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        # Plain writes: a full disk is then an error, where a memory map would crash the process.
        kept = stack.enter_context((entry / "pixels").open("wb")) if shape else None
        for start in with_progress(starts, "Reading images", len(starts)):
            block = range(start, min(start + share * threads, count))
            shares = [block[first : first + share] for first in range(0, len(block), share)]
            for pixels, originals in pool.map(examine, shares):
                formats.update(original.format for original in originals)
                modes.update(original.mode for original in originals)
                if kept:
                    kept.write(pixels.data)
    np.save(entry / "checksums.npy", checksums)
    np.save(entry / "sizes.npy", sizes)
    notes = {"formats": formats, "modes": modes, "problems": dict(sorted(problems.items()))}
    (entry / "notes.json").write_text(json.dumps(notes))
