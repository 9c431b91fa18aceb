"""What is typical of a listing, from the headers of a spread of its files."""

import statistics
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.measurements import describe, read_values
from ssl_trainers.datasets.decode.pillow import MAX_PIXELS, Original, Size, UnreadableImage
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.datasets.sources.listing import Listing

_SOUNDED = 32


class Sounding(NamedTuple):
    listing: Listing
    originals: dict[int, Original]  # by row; empty if no file can be read

    @classmethod
    def of(cls, listing: Listing) -> "Sounding":
        originals = {}
        for row in evenly_spaced(len(listing.names), _SOUNDED).tolist():
            with suppress(UnreadableImage), listing.open(row) as file:
                originals[row] = describe(file)
        return cls(listing, originals)

    @property
    def size(self) -> Size | None:
        if not self.originals:
            return None
        height, width = np.median([original[:2] for original in self.originals.values()], axis=0)
        return int(height), int(width)

    @property
    def largest(self) -> int:
        return max((one.height * one.width for one in self.originals.values()), default=0)

    @property
    def is_huge(self) -> bool:
        return bool(self.size and self.size[0] * self.size[1] > MAX_PIXELS)

    def is_measured(self, image_range: str | None) -> bool:
        """At least half of the files are. Arrays in a stated range are pictures."""
        votes = [
            one.is_measured and not (image_range and one.format == "NPY" and one.bands in (1, 3))
            for one in self.originals.values()
        ]
        return 2 * sum(votes) >= len(votes) > 0

    def stored_as(self) -> tuple[int, str]:
        """The commonest number of channels, and type of value."""
        kinds = []
        for row, original in self.originals.items():
            if original.bands:
                kinds.append((original.bands, original.dtype))
                continue
            with suppress(UnreadableImage), self.listing.open(row) as file:
                values = read_values(file).values
                kinds.append((values.shape[-1], values.dtype.name))
        return statistics.mode(kinds or [(3, "uint8")])
