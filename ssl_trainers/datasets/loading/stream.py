"""These pixel stores fetch tiles when asked for them, and index like an array [tiles, H, W, C]."""

import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.datasets.decode.tiling import Tiles
from ssl_trainers.datasets.loading.scan import Scan
from ssl_trainers.datasets.sources.listing import file_checksum
from ssl_trainers.utils.cores import usable_cores


class StreamedPixels:
    """This store decodes on demand, for sets too large to cache, and gives the same values."""

    is_streamed = True

    def __init__(self, scan: Scan) -> None:
        self.shape = len(scan.corners), *scan.decoder.shape
        self.dtype = np.dtype(scan.decoder.dtype)
        self._scan, self._threads = scan, usable_cores()
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="decode")

    def __getitem__(self, tiles: np.ndarray) -> np.ndarray:
        flat, starts = tiles.ravel(), self._scan.starts
        pixels = np.empty((len(flat), *self.shape[1:]), self.dtype)
        files = np.searchsorted(starts, flat, side="right") - 1
        wanted = np.unique(files).tolist()

        def fill(first: int) -> None:
            for row in wanted[first :: self._threads]:
                decoded = self._decode(row)
                for position in np.flatnonzero(files == row):
                    pixels[position] = decoded.tile(flat[position] - starts[row])

        list(self._pool.map(fill, range(self._threads)))
        return pixels.reshape(*tiles.shape, *self.shape[1:])

    def _decode(self, row: int) -> Tiles:
        listing = self._scan.listing
        try:
            with listing.open(row) as file:
                if file_checksum(file) != self._scan.checksums[row]:
                    raise DecodeError("its content differs")
                return self._scan.decoder(file, listing.region(row))[0]
        except DecodeError as error:
            raise listing.changed(row, error) from None


class CachedTiles:
    """This store reads the cache's file. Through a memory map, every tile would stay resident."""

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
