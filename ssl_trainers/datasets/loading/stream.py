"""Pixels that are fetched when asked for. They index like an array [tiles, H, W, C]."""

import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.decode.cutting import Cut
from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.pillow import UnreadableImage
from ssl_trainers.datasets.loading.survey import Survey, checksum_of
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.errors import DataChanged


class StreamedPixels:
    """Decoded anew, for sets too large to cache. They have the values that the cache would."""

    is_streamed = True

    def __init__(self, listing: Listing, decoder: Decoder, found: Survey) -> None:
        self.shape, self.dtype = (len(found.corners), *decoder.shape), np.dtype(decoder.dtype)
        self._listing, self._decoder, self._found = listing, decoder, found
        self._threads = usable_cores()
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="decode")

    def __getitem__(self, tiles: np.ndarray) -> np.ndarray:
        flat, starts = tiles.ravel(), self._found.starts
        pixels = np.empty((len(flat), *self.shape[1:]), self.dtype)
        files = np.searchsorted(starts, flat, side="right") - 1
        wanted = np.unique(files).tolist()

        def fill(first: int) -> None:
            for row in wanted[first :: self._threads]:
                cut = self._decode(row)
                for position in np.flatnonzero(files == row):
                    pixels[position] = cut.tile(flat[position] - starts[row])

        list(self._pool.map(fill, range(self._threads)))
        return pixels.reshape(*tiles.shape, *self.shape[1:])

    def _decode(self, row: int) -> Cut:
        try:
            with self._listing.open(row) as file:
                if checksum_of(file) != self._found.checksums[row]:
                    raise UnreadableImage("its content differs")
                return self._decoder(file, self._listing.region(row))[0]
        except UnreadableImage as error:
            raise DataChanged(
                f"{self._listing.names[row]} changed while it was in use ({error}). "
                "Put the file back, then give the same command again."
            ) from None


class CachedTiles:
    """Read from the cache's file. Through a memory map, every tile would stay resident."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._lock = path.open("rb"), threading.Lock()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, tiles: np.ndarray) -> np.ndarray:
        pixels = np.empty((tiles.size, math.prod(self.shape[1:])), self.dtype)
        with self._lock:
            for tile, place in zip(tiles.ravel().tolist(), pixels, strict=True):
                self._file.seek(tile * place.nbytes)
                self._file.readinto(place)
        return pixels.reshape(*tiles.shape, *self.shape[1:])
