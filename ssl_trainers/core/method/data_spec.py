"""A data spec says what a method needs of its data: the kind, the size, and which examples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, Literal

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.own_data import own_data
from ssl_trainers.core.method.base import ConfigT
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import Sampler, batch_positions
from ssl_trainers.utils.files import PathLike


@dataclass
class DataSpec(Generic[ConfigT]):
    """The base class serves square images. A trainer names a subclass as its `data_spec_class`."""

    kind: ClassVar[Literal["images", "videos", "people"]] = "images"

    config: ConfigT
    needs_labels: bool = False
    side_multiple: int = 1  # the images' sides must be multiples of this
    batch_multiple: int = 1  # one tower's batch must be a multiple of this
    opening: Mapping[str, bool] | None = None  # as a task needs it; by default the method's task

    def default_side(self, typical: int) -> int:
        """Choose the default of --image-size, for images whose side is about `typical` pixels."""
        family = architecture(self.config).family
        side = max(typical, family.least_side, family.least_default_side)
        return math.ceil(side / self.side_multiple) * self.side_multiple

    def open(self, source: PathLike, like: DataInfo | None, **options: Any) -> ImageSet:
        """Open a set, shaped as `like` if given. `options` are `image_root` and `cache_gb`."""
        source = own_data(source, self.config)
        options |= {"reading": self.config.reading, **(self.opening or {})}
        if like:
            return open_images(source, (like.height, like.width), channels=like.channels, **options)
        return open_images(source, self.config.size, choose_side=self.default_side, **options)

    def training_examples(self, images: ImageSet) -> ImageSet:
        return images.labelled() if self.needs_labels else images.each_tile()

    def held_out_examples(self, images: ImageSet) -> ImageSet | None:
        """Return the part of the training data that is kept for validation, by default none."""
        return None

    def evaluation_examples(self, images: ImageSet, trained_on: DataInfo) -> ImageSet:
        """Prepare a validation or test set for the method's evaluators."""
        return images.labelled_like(trained_on.classes) if self.needs_labels else images.each_tile()

    def sampler(self, images: ImageSet) -> Sampler:
        """By default, batches are cut from an endless series of shuffled passes."""
        return partial(batch_positions, len(images), self.config.batch_size, self.config.seed)
