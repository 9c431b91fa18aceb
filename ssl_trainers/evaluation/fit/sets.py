"""The labelled images of `fit`, and a sample of its pool. The rest of a pool is never decoded."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import FOLDS, Fold, with_groups
from ssl_trainers.datasets.loading.images import is_npz, native_shape, open_images
from ssl_trainers.datasets.sampling.draws import positions_of_few, positions_per_class
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.listing import NO_CLASS, VOLUME
from ssl_trainers.datasets.sources.python_data import is_items
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.evaluators.probes.splits import Split, held_out_apart
from ssl_trainers.tasks.base import ANY_TARGET, Task
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import UserError

SMALLEST_SIDE, LARGEST_SIDE, _LARGEST_UNCROPPED_SIDE = 16, 224, 336
_POOL_PER_MINUTE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 600, 300, 20_000  # images


@dataclass(frozen=True)
class FitSets:
    labelled: ImageSet
    pools: list[ImageSet]  # from --data, and from --unlabelled-data
    validation: ImageSet | None
    folds: list[Fold]
    warnings: list[str]

    @property
    def for_pretraining(self) -> list[ImageSet]:
        return [one.each_tile() for one in (self.labelled, *self.pools) if len(one)]

    @property
    def splits(self) -> list[Split]:
        return [
            Split(self.labelled.subset(train), self.labelled.subset(held_out), fold=number)
            for number, (train, held_out) in enumerate(self.folds, 1)
        ]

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
    """Read all sets alike, as squares of the images' own side, within limits."""
    task = settings.make_task()
    if reading.image_fit == "tile" and not task.is_dense:
        raise UserError("fit takes each image whole, except for masks. Leave out --image-fit tile.")
    most = pool_size(settings.minutes)
    options: dict[str, Any] = {
        "image_root": sources.image_root,
        "cache_gb": cache_gb,
        **task.opening,
    }
    options["reading"] = replace(reading.reading, fit=reading.image_fit or "scale")
    pools = []
    # The pool comes first and settles the size and the levels, so more labels change no pixel.
    if unlabelled:
        pool = _open_some(unlabelled, None, most, options | {"with_classes": False})[1]
        options |= {"size": pool.size, "channels": pool.pixels.shape[-1], "reading": pool.reading}
        pools.append(pool)
    labelled, rest = _open_some(sources.data, settings, most, options)
    options |= {"size": rest.size, "channels": rest.pixels.shape[-1], "reading": rest.reading}
    labelled = with_groups(task.with_targets(labelled), settings.group_by)
    if labelled.classes and not (counts := labelled.class_counts).all():
        empty = labelled.classes[counts.argmin()]
        raise UserError(f"No image of the class {empty} could be read. Label another.")
    seen, unique = labelled.checksums[labelled.rows], []
    for pool in [rest, *pools]:  # Users often copy the images that they label out of the pool.
        unique.append(pool.subset(np.flatnonzero(~np.isin(pool.checksums[pool.rows], seen))))
        seen = np.concatenate([seen, pool.checksums[pool.rows]])
    warnings, validation = warn_of_overlap(labelled, labelled), None
    if sources.val_data:
        validation = task.with_targets(open_images(sources.val_data, **options), labelled.info())
        validation, shared = held_out_apart(labelled, validation, settings.group_by, refuses=False)
        warnings += shared + warn_of_overlap(labelled, validation)
        for pool in filter(None, unique):
            warnings += warn_of_overlap(pool, validation, "learning without labels")
    if not (folds := task.folds(labelled, FOLDS, settings.seed)):
        more = "images" if labelled.groups is None else f"than one {settings.group_by or VOLUME}"
        warnings.append(
            f"No label can be held out, so the {task.metric} is unknown. Label more {more}."
        )
    return FitSets(labelled, unique, validation, folds, warnings)


def pool_size(minutes: float) -> int:
    """Return how many unlabelled images of a source are read."""
    return int(np.clip(_POOL_PER_MINUTE * minutes, _SMALLEST_SAMPLE, _LARGEST_SAMPLE))


def sampled_rows(source: str, names: Sequence[str], rows: np.ndarray, most: int) -> np.ndarray:
    """Keep `most` of the `rows` by their names, so that new files change the sample little."""
    if len(rows) <= most:
        return rows
    log.info(f"Taking {most:,} of the {len(rows):,} unlabelled images of {source}")
    order = np.argsort([zlib.crc32(names[row].encode(errors="replace")) for row in rows])
    return np.sort(rows[order[:most]])


def _open_some(
    source: str, labels: FitSettings | None, most: int, options: dict[str, Any]
) -> tuple[ImageSet, ImageSet]:
    """Open the images whose labels are used, if `labels` are asked for, and `most` others."""
    if "size" not in options:
        options = options | {"size": (_default_side(source, options),) * 2}
    listing, with_classes = None, options.get("with_classes", True)
    if not is_npz(source):
        listing = list_source(source, options["image_root"], with_classes, options["reading"])
    # Groups and targets under a data set's key are read for all the rows.
    if not listing or (labels and (labels.group_by or labels.target) and is_items(source)):
        images = open_images(source, **options)
        classes = _labels_of(images, labels.make_task()) if labels else []
        used, others = _choose(source, images.paths, classes, labels, most)
        return images.subset(used), images.subset(others)
    classes = labels.make_task().listed_labels(source, listing) if labels else []
    used, others = _choose(source, listing.names, classes, labels, most)
    rows = np.union1d(used, others)
    is_whole = len(rows) == len(listing.names)
    images = open_images(
        source, listing=listing if is_whole else listing.subset(rows.tolist()), **options
    )
    is_used = np.isin(rows[images.rows], used)
    return images.subset(np.flatnonzero(is_used)), images.subset(np.flatnonzero(~is_used))


def _default_side(source: str, options: dict[str, Any]) -> int:
    sides = native_shape(source, options["image_root"], options["reading"])[:2]
    if options.get("uncropped"):  # A mask's edges need every pixel, so the longer side counts.
        return int(np.clip(max(sides), SMALLEST_SIDE, _LARGEST_UNCROPPED_SIDE))
    return int(np.clip(min(sides), SMALLEST_SIDE, LARGEST_SIDE))


def _labels_of(images: ImageSet, task: Task) -> Sequence[str]:
    """Do what `listed_labels` does, for a set that is open."""
    with quietly():
        known = task.with_targets(images)
    names = (known.classes[n] if known.classes else ANY_TARGET for n in known.labels)
    by_row = dict(zip(known.rows.tolist(), names, strict=True))
    return [by_row.get(row, NO_CLASS) for row in images.rows.tolist()]


def _choose(
    source: str, names: Sequence[str], classes: Sequence[str], labels: FitSettings | None, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose labels are used, and a sample of the others."""
    named = np.array(classes)
    used = np.flatnonzero(named != NO_CLASS) if labels else np.empty(0, int)
    if labels and labels.labels_per_class and len(used):
        numbers = np.unique(named[used], return_inverse=True)[1]
        used = used[positions_per_class(numbers, labels.labels_per_class, labels.seed)]
    if labels and labels.labels and len(used):
        numbers = np.unique(named[used], return_inverse=True)[1]
        used = used[positions_of_few(numbers, labels.labels, labels.seed)]
    return used, sampled_rows(source, names, np.setdiff1d(np.arange(len(names)), used), most)
