"""A scan decodes each file once, to learn whether it is readable and perhaps cache its pixels."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.cache.entries import fits_in_cache, rechecked_entry
from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.pictures import DecodeError, ImageHeader, is_transient
from ssl_trainers.datasets.decode.tiling import Tiles
from ssl_trainers.datasets.loading.headers import HeaderSample
from ssl_trainers.datasets.sources.listing import Listing, file_checksum
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key

_BLOCK_BYTES = 32 << 20  # decoded pixels held at once, unless one file is larger
_ARRAYS = ("checksums", "sizes", "starts", "corners")
_NOTES = ("problems", "doubtful", "reduced", "holes", "gaps")
_LARGEST_STREAMED = 2048 * 2048  # pixels of a file that is decoded again for each of its tiles
_VERSION = 3  # raise it when the notes, or the pixels that a file decodes to, change


@dataclass(frozen=True)
class Scan:
    """Every listed file has a row and at least one tile, which is blank if it is unreadable."""

    source: str
    listing: Listing
    decoder: Decoder
    checksums: np.ndarray
    sizes: np.ndarray  # upright height and width
    starts: np.ndarray  # [files + 1]: the first tile of each
    corners: np.ndarray  # [tiles, 2]
    formats: dict[str, int]
    modes: dict[str, int]
    problems: dict[int, str]  # why a row cannot be used
    doubtful: dict[int, str]  # the transient problems, such as a missing permission
    reduced: dict[int, int]  # the channels of measurements that were read as pictures
    holes: dict[int, int]  # how many tiles were left out, as they hold nothing but gaps
    gaps: dict[int, int]  # how many NaN or nodata values were filled
    pixels: Path | None  # the tiles, one after another


class _Decoded(NamedTuple):
    tiles: Tiles
    header: ImageHeader
    checksum: int


class _Problem(NamedTuple):
    reason: str
    is_transient: bool


def scan_files(
    source: str,
    listing: Listing,
    decoder: Decoder,
    cache_gb: float | None,
    headers: HeaderSample | None = None,
) -> Scan:
    """Decode every file, or recall the last scan. The pixels are cached too if they fit.

    A `cache_gb` of None only checks the files, so it refuses none for being slow to stream.
    """
    most_pixels, tiles = _size_estimates(decoder, headers)
    size = len(listing.names) * tiles * math.prod(decoder.shape) * np.dtype(decoder.dtype).itemsize
    keep = fits_in_cache(_subject(source, decoder, True), listing.stamp, size, cache_gb or 0)
    if cache_gb is not None and not keep and tiles > 1 and most_pixels > _LARGEST_STREAMED:
        raise UserError(
            f"The files of {source} are too large to decode anew for each tile, and their tiles "
            f"take about {size / 1e9:.1f} GB. Raise --cache-gb, with twice that free under "
            "SSL_TRAINERS_CACHE."
        )

    def build(entry: Path) -> None:
        log.info(f"{'Caching' if keep else 'Checking'} {len(listing.names):,} files of {source}")
        with (entry / "pixels").open("wb") if keep else nullcontext() as kept:
            _write_scan(_decode_all(listing, decoder, most_pixels), decoder, entry, kept)

    def is_stale(entry: Path) -> bool:
        retried = (_decode_one(listing, decoder, row) for row in _read_notes(entry)["doubtful"])
        return not all(isinstance(again, _Problem) and again.is_transient for again in retried)

    entry = rechecked_entry(_subject(source, decoder, keep), listing.stamp, build, is_stale)
    arrays = {name: np.load(entry / f"{name}.npy") for name in _ARRAYS}
    pixels = entry / "pixels" if keep else None
    return Scan(source, listing, decoder, **arrays, **_read_notes(entry), pixels=pixels)


def _size_estimates(decoder: Decoder, headers: HeaderSample | None) -> tuple[int, int]:
    """Return the pixels of the largest file that is held unscaled, and a typical file's tiles."""
    if not (headers and headers.size) or not decoder.decodes_whole:
        return 0, 1
    tiles = math.prod(
        math.ceil(n / side) for n, side in zip(headers.size, decoder.size, strict=True)
    )
    return headers.most_pixels, tiles if decoder.reading.fit == "tile" else 1


def _read_notes(entry: Path) -> dict[str, Any]:
    notes = json.loads((entry / "notes.json").read_text())
    return notes | {name: {int(row): v for row, v in notes[name].items()} for name in _NOTES}


def _subject(source: str, decoder: Decoder, keep: bool) -> list[object]:
    path = os.path.realpath(source)
    return ["survey", content_key(version=_VERSION, source=path, decoder=decoder, keep=keep)]


def _decode_one(listing: Listing, decoder: Decoder, row: int) -> _Decoded | _Problem:
    try:
        with listing.open(row) as file:
            return _Decoded(*decoder(file, listing.region(row)), file_checksum(file))
    except (DecodeError, OSError) as error:
        return _Problem(str(error), is_transient(error))


def _decode_all(
    listing: Listing, decoder: Decoder, most_pixels: int
) -> Iterator[_Decoded | _Problem]:
    """Yield each file's tiles, or why it cannot be read, in order and with bounded memory."""
    decode = partial(_decode_one, listing, decoder)
    depth = decoder.bands * np.dtype(decoder.dtype).itemsize
    at_once = max(1, _BLOCK_BYTES // (max(most_pixels, math.prod(decoder.size)) * depth))
    threads = min(usable_cores(), at_once)
    share, count = min(64, at_once // threads), len(listing.names)
    starts = range(0, count, share * threads)
    with ThreadPoolExecutor(threads) as pool:
        for start in with_progress(starts, "Reading images", len(starts)):
            block = range(start, min(start + share * threads, count))
            shares = [block[first : first + share] for first in range(0, len(block), share)]
            for results in pool.map(lambda rows: list(map(decode, rows)), shares):
                while results:  # popped, so that no large image outlives its turn
                    yield results.pop(0)


def _write_scan(
    files: Iterator[_Decoded | _Problem], decoder: Decoder, entry: Path, kept: IO[bytes] | None
) -> None:
    """Fill a cache entry by plain writes. With a memory map, a full disk would be a crash."""
    blank = Tiles(np.zeros(decoder.shape, decoder.dtype), decoder.size, [(0, 0)])
    checksums: list[int] = []
    sizes, starts, corners = [], [0], []
    notes: dict[str, dict[int, object]] = {name: {} for name in _NOTES}
    formats: Counter[str] = Counter()
    modes: Counter[str] = Counter()
    for file in files:
        row = len(checksums)
        if isinstance(file, _Problem):
            notes["problems"][row] = file.reason
            if file.is_transient:
                notes["doubtful"][row] = file.reason
            file = _Decoded(blank, ImageHeader(0, 0, "", ""), 0)
        else:
            formats[file.header.format] += 1
            modes[file.header.mode] += 1
        if file.header.is_measured and not decoder.reading.is_measured:
            notes["reduced"][row] = file.header.bands
        if file.tiles.holes:
            notes["holes"][row] = file.tiles.holes
        if file.tiles.gaps:
            notes["gaps"][row] = file.tiles.gaps
        checksums.append(file.checksum)
        sizes.append(file.header[:2])
        corners += file.tiles.corners
        starts.append(len(corners))
        if kept:
            kept.writelines(file.tiles.tile(n).tobytes() for n in range(len(file.tiles.corners)))
        del file  # before the next is decoded
    arrays = np.array(checksums, np.uint32), np.array(sizes), np.array(starts), np.array(corners)
    for name, values in zip(_ARRAYS, arrays, strict=True):
        np.save(entry / f"{name}.npy", values)
    (entry / "notes.json").write_text(json.dumps({"formats": formats, "modes": modes, **notes}))
