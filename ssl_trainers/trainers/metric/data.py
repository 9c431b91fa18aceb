"""`metric` trains on these images, with their keypoints, masks and look-alikes."""

import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.own_data import own_data
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.embeddings import read_embeddings
from ssl_trainers.datasets.image_set import DataInfo, ImageSet, Pixels
from ssl_trainers.datasets.labels.annotations import keypoints_for, masks_for
from ssl_trainers.datasets.loading.images import default_size, native_shape, open_images
from ssl_trainers.datasets.sampling.draws import Sampler, split_by_share
from ssl_trainers.datasets.sampling.identities import IdentitySet, PKSampler, hard_pools
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.keys import digest

_LONGEST = 3  # times the short side, by default


class Identities(DataSpec[MetricConfig]):
    """A batch holds K images of each of P identities."""

    def open(self, source: PathLike, like: DataInfo | None, **options: Any) -> ImageSet:
        if like:
            return super().open(source, like, **options)
        config, source = self.config, own_data(source, self.config)
        reading = replace(config.reading, fit=config.image_fit or "scale")
        size = config.size or self._default_size(
            native_shape(source, options["image_root"], reading)[:2]
        )
        opened = open_images(source, config.stored_size(size), reading=reading, **options)
        return _annotated(_with_identities(opened), config, size, options["cache_gb"])

    def training_examples(self, images: ImageSet) -> ImageSet:
        kept, _ = split_by_share(images, self.config.validation_share, self.config.seed)
        assert isinstance(kept, IdentitySet)
        return _ready_to_sample(self.config, kept)

    def held_out_examples(self, images: ImageSet) -> ImageSet | None:
        _, held_out = split_by_share(images, self.config.validation_share, self.config.seed)
        if self.config.validation_share and not held_out:
            raise UserError("--validation-share rounds to no image of any identity. Raise it.")
        return held_out or None

    def evaluation_examples(self, images: ImageSet, trained_on: DataInfo) -> ImageSet:
        return _with_identities(images)  # Training need not have seen them.

    def sampler(self, images: ImageSet) -> Sampler:
        assert isinstance(images, IdentitySet)
        config = self.config
        p = config.batch_size // config.k
        return PKSampler(images.labels, p, config.k, config.seed, images.pools)

    def _default_size(self, typical: tuple[int, ...]) -> Size:
        """Return the usual short side, but in the images' own proportions: people are tall."""
        multiple, least = self.side_multiple, architecture(self.config).least_side
        short = max(default_size(typical)[0], least)
        ratios = (round(4 * min(side / min(typical), _LONGEST)) / 4 for side in typical)
        height, width = (math.ceil(short * ratio / multiple) * multiple for ratio in ratios)
        return height, width


def _annotated(images: ImageSet, config: MetricConfig, size: Size, cache_gb: float) -> IdentitySet:
    annotations: dict[str, Pixels] = {}
    checksums = []
    if config.keypoints:
        annotations["keypoints"] = keypoints = keypoints_for(images, Path(config.keypoints))
        checksums.append(zlib.crc32(keypoints.tobytes()))
    if config.masks:
        masks = masks_for(images, config.masks, cache_gb)
        annotations["masks"] = masks.pixels
        checksums.append(zlib.crc32(masks.checksums.tobytes()))
    annotated = replace(images, annotations=annotations)
    return IdentitySet(**vars(annotated), input_size=size, annotations_digest=digest(checksums))


def _with_identities(images: ImageSet) -> ImageSet:
    if len(images.classes) < 2:
        raise UserError(
            f"{images.source} has {'one identity' if images.classes else 'no identities'}, and two "
            "are needed. Put each in a folder of its own, or give a manifest of identity,path rows."
        )
    return images.labelled()


def _ready_to_sample(config: MetricConfig, images: IdentitySet) -> IdentitySet:
    if lone := [images.classes[n] for n in np.flatnonzero(np.bincount(images.labels) == 1)]:
        log.warning(
            f"{len(lone):,} identities have one image, which is paired with changed copies of "
            f"itself: {first_few(lone)}."
        )
    if not config.train_embeddings:
        return images
    if len(images.classes) < (p := config.batch_size // config.k):
        raise UserError(
            f"A batch from the hard pool has {p} different identities, and {images.source} has "
            f"{len(images.classes)}. Lower --batch-p."
        )
    vectors = read_embeddings(config.train_embeddings).of(images)
    return replace(images, pools=hard_pools(vectors, images.labels, config.hard_pool_size))
