"""The sets of one command are read alike, and as `fit` reads them, so that they share its cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS, ImageSettings
from ssl_trainers.core.state.run_folder import Record
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import Size, large_pictures_allowed
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.headers import HeaderSample
from ssl_trainers.datasets.loading.images import default_size, is_npz, native_shape, open_images
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.evaluation.fit.sets import LARGEST_SIDE, SMALLEST_SIDE


@dataclass
class Reader:
    """The first set that is opened settles whatever is not given: the size, channels and levels."""

    reading: ReadOptions
    image_root: str | None
    cache_gb: float
    size: Size | None = None
    channels: int | None = None
    largest_side: int = LARGEST_SIDE

    @classmethod
    def of_run(cls, record: Record, given: dict[str, object], cache_gb: float) -> Self:
        """Read as the run did, except for the image settings that are `given`."""
        stored = {name: record.settings[name] for name in IMAGE_SETTINGS if name in record.settings}
        reading, data = ImageSettings.parse(stored | given).reading, record.data
        size = data.height, data.width
        return cls(reading, record.sources.image_root, cache_gb, size, data.channels)

    def list(self, source: str, with_classes: bool = False) -> Listing | None:
        """Arrays have no listing."""
        if is_npz(source):
            return None
        with large_pictures_allowed():
            return list_source(source, self.image_root, with_classes, self.reading)

    def open(
        self,
        source: str,
        listing: Listing | None,
        choose: Callable[[Sequence[str]], np.ndarray] | None = None,
    ) -> ImageSet:
        """`choose` takes the names, and returns the rows to read. No other file is decoded."""
        if not self.size:
            with large_pictures_allowed():
                sides = HeaderSample(listing).size if listing else native_shape(source)[:2]
            side = int(np.clip(min(sides or default_size(None)), SMALLEST_SIDE, self.largest_side))
            self.size = side, side
        if listing and choose and len(rows := choose(listing.names)) < len(listing.names):
            listing = listing.subset(rows.tolist())
        images = open_images(
            source,
            self.size,
            channels=self.channels,
            reading=replace(self.reading, fit=self.reading.fit or "scale"),
            cache_gb=self.cache_gb,
            listing=listing,
        )
        self.reading, self.channels = images.reading, images.example_shape[-1]
        return images.subset(choose(images.names)) if choose and not listing else images
