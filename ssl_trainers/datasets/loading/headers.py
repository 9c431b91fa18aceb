"""A sample of a listing's headers tells what its files are like, before any is decoded."""

import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from ssl_trainers.datasets.decode.formats.registry import MEDICAL
from ssl_trainers.datasets.decode.measurements import read_header, read_values
from ssl_trainers.datasets.decode.pictures import MAX_PIXELS, DecodeError, ImageHeader, Size
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.datasets.sources.listing import Listing

_SAMPLED_FILES = 32
Header = TypeVar("Header")


def sample_headers(listing: Listing, read: Callable[[int], Header]) -> dict[int, Header]:
    """Return the headers of evenly spaced files by row, without those that cannot be read."""
    headers = {}
    for row in evenly_spaced(len(listing.names), _SAMPLED_FILES).tolist():
        with suppress(DecodeError):
            headers[row] = read(row)
    return headers


def median_size(headers: Iterable[tuple]) -> Size | None:
    """Return the median height and width, which are the first two fields of each header."""
    if not (sizes := [header[:2] for header in headers]):
        return None
    height, width = np.median(sizes, axis=0)
    return int(height), int(width)


class HeaderSample:
    """The sample gives the typical size, depth and channels of a listing's images."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._headers = sample_headers(listing, self._read)
        self.size = median_size(self._headers.values())
        self.most_pixels = max(
            (one.height * one.width for one in self._headers.values()), default=0
        )
        self.is_huge = bool(self.size and self.size[0] * self.size[1] > MAX_PIXELS)
        medical = sum(one.format in MEDICAL for one in self._headers.values())
        self.is_medical = 2 * medical > len(self._headers)

    def is_measured(self, image_range: str | None) -> bool:
        """Tell whether half the files or more are measurements. Arrays in a given range are not."""
        votes = [
            one.is_measured and not (image_range and one.format == "NPY" and one.bands in (1, 3))
            for one in self._headers.values()
        ]
        return 2 * sum(votes) >= len(votes) > 0

    def stored_as(self) -> tuple[int, str]:
        """Return the commonest pair of a channel count and a dtype."""
        kinds = []
        for row, header in self._headers.items():
            if header.bands:
                kinds.append((header.bands, header.dtype))
                continue
            with suppress(DecodeError), self._listing.open(row) as file:
                values = read_values(file).values
                kinds.append((values.shape[-1], values.dtype.name))
        return statistics.mode(kinds or [(3, "uint8")])

    def _read(self, row: int) -> ImageHeader:
        if self._listing.known_header and (header := self._listing.known_header(row)):
            return header
        with self._listing.open(row) as file:
            return read_header(file)
