"""Pixels that are decoded when asked for, for sets too large to cache."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ssl_trainers.datasets.decode import UnreadableImage
from ssl_trainers.datasets.listing import Listing
from ssl_trainers.datasets.survey import Shape, read_file, usable_cores
from ssl_trainers.errors import DataChanged


class StreamedPixels:
    """Indexes like the cached array [N, H, W, C], and gives the same values."""

    dtype = np.dtype(np.uint8)

    def __init__(self, listing: Listing, checksums: np.ndarray, shape: Shape) -> None:
        self.shape = (len(listing.names), *shape)
        self._listing = listing
        self._checksums = checksums
        self._threads = usable_cores()
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="decode")

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        flat = rows.ravel()
        pixels = np.empty((len(flat), *self.shape[1:]), self.dtype)

        def fill(first: int) -> None:
            for position in range(first, len(flat), self._threads):
                pixels[position] = self._decode(int(flat[position]))

        list(self._pool.map(fill, range(self._threads)))
        return pixels.reshape(*rows.shape, *self.shape[1:])

    def _decode(self, row: int) -> np.ndarray:
        try:
            content = read_file(self._listing, row)
            if zlib.crc32(content) != self._checksums[row]:
                raise UnreadableImage("its content differs")
            return self._listing.decode(row, content, self.shape[1:])[0]
        except UnreadableImage as error:
            raise DataChanged(
                f"{self._listing.names[row]} changed while it was in use ({error}). "
                "Put the file back, then give the same command again."
            ) from None
