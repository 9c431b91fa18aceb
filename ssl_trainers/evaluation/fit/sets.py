"""The labelled images of `fit`, and a sample of its pool. The rest of a pool is never decoded."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.labels.folds import with_groups
from ssl_trainers.datasets.loading.images import is_npz, native_shape, open_images
from ssl_trainers.datasets.sampling.draws import positions_per_class
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

LARGEST_SIDE, _SMALLEST_SIDE = 224, 16
_POOL_PER_MINUTE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 600, 300, 20_000  # images


@dataclass(frozen=True)
class FitSets:
    labelled: ImageSet
    pools: list[ImageSet]  # from --data, and from --unlabelled-data
    validation: ImageSet | None
    warnings: list[str]

    def pool_sample(self, count: int) -> list[ImageSet]:
        """Choose by content, so that a few new images leave the sample almost as it was."""
        checksums = np.concatenate([pool.checksums[pool.rows] for pool in self.pools])
        is_chosen = np.zeros(len(checksums), bool)
        is_chosen[np.argsort(checksums)[:count]] = True
        by_pool = np.split(is_chosen, np.cumsum([len(pool) for pool in self.pools[:-1]], dtype=int))
        parts = zip(self.pools, by_pool, strict=True)
        return [pool.subset(np.flatnonzero(own)) for pool, own in parts if own.any()]


def open_sets(
    sources: Sources,
    unlabelled: str | None,
    settings: FitSettings,
    reading: ImageSettings,
    cache_gb: float,
) -> FitSets:
    """Read all sets alike, as squares of the images' own side up to 224 px."""
    if reading.image_fit == "tile":
        raise UserError("fit takes each image whole. Leave out --image-fit tile.")
    most = int(np.clip(_POOL_PER_MINUTE * settings.minutes, _SMALLEST_SAMPLE, _LARGEST_SAMPLE))
    options: dict[str, Any] = {"image_root": sources.image_root, "cache_gb": cache_gb}
    options["reading"] = replace(reading.reading, fit=reading.image_fit or "scale")
    pools = []
    # The pool comes first and settles the size and the levels, so more labels change no pixel.
    if unlabelled:
        pool = _open_some(unlabelled, None, most, options)[1]
        options |= {"size": pool.size, "channels": pool.pixels.shape[-1], "reading": pool.reading}
        pools.append(pool)
    labelled, rest = _open_some(sources.data, settings, most, options)
    options |= {"size": rest.size, "channels": rest.pixels.shape[-1], "reading": rest.reading}
    labelled = with_groups(labelled.labelled(), settings.group_by)
    if not (counts := labelled.class_counts).all():
        empty = labelled.classes[counts.argmin()]
        raise UserError(f"No image of the class {empty} could be read. Label another.")
    seen, unique = labelled.checksums[labelled.rows], []
    for pool in [rest, *pools]:  # Users often copy the images that they label out of the pool.
        unique.append(pool.subset(np.flatnonzero(~np.isin(pool.checksums[pool.rows], seen))))
        seen = np.concatenate([seen, pool.checksums[pool.rows]])
    warnings, validation = warn_of_overlap(labelled, labelled), None
    if sources.val_data:
        validation = open_images(sources.val_data, **options).labelled_like(labelled.classes)
        warnings += warn_of_overlap(labelled, validation)
        for pool in filter(None, unique):
            warnings += warn_of_overlap(pool, validation, "learning without labels")
    return FitSets(labelled, unique, validation, warnings)


def _open_some(
    source: str, labels: FitSettings | None, most: int, options: dict[str, Any]
) -> tuple[ImageSet, ImageSet]:
    """Open the images whose labels are used, if `labels` are asked for, and `most` others."""
    if "size" not in options:
        side = min(*native_shape(source, options["image_root"])[:2], LARGEST_SIDE)
        options = options | {"size": (max(side, _SMALLEST_SIDE),) * 2}
    if is_npz(source) or (labels and labels.group_by):  # Groups are read for all the rows.
        images = open_images(source, **options)
        classes = [NO_CLASS if n == UNLABELLED else images.classes[n] for n in images.labels]
        used, others = _choose(source, images.paths, classes, labels, most)
        return images.subset(used), images.subset(others)
    listing = list_source(source, options["image_root"])
    used, others = _choose(source, listing.names, listing.classes, labels, most)
    rows = np.union1d(used, others)
    is_whole = len(rows) == len(listing.names)
    images = open_images(
        source, listing=None if is_whole else listing.subset(rows.tolist()), **options
    )
    is_used = np.isin(rows[images.rows], used)
    return images.subset(np.flatnonzero(is_used)), images.subset(np.flatnonzero(~is_used))


def _choose(
    source: str, names: Sequence[str], classes: Sequence[str], labels: FitSettings | None, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose labels are used, and a sample of the others."""
    named = np.array(classes)
    used = np.flatnonzero(named != NO_CLASS) if labels else np.empty(0, int)
    if labels and labels.labels_per_class and len(used):
        numbers = np.unique(named[used], return_inverse=True)[1]
        used = used[positions_per_class(numbers, labels.labels_per_class, labels.seed)]
    others = np.setdiff1d(np.arange(len(names)), used)
    if len(others) > most:
        log.info(f"Taking {most:,} of the {len(others):,} unlabelled images of {source}")
        order = np.argsort([zlib.crc32(names[row].encode(errors="replace")) for row in others])
        others = np.sort(others[order[:most]])
    return used, others
