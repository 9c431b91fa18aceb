"""These functions choose which examples are drawn when. Every choice follows from the seed."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

Sampler = Callable[[int], np.ndarray]  # from the number of a batch to its positions in the set


class Purpose(IntEnum):
    """A purpose keeps apart random streams that share a seed. Stored runs rely on the numbers."""

    ORDER = 1
    KEYS = 2
    WEIGHTS = 3
    LABELS = 4
    FOLDS = 5
    EVALUATION = 6
    LATENTS = 7
    CLIPS = 8
    IDENTITIES = 9
    NOISE = 10
    QUEUES = 11
    PIXELS = 12


def generator(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, *position])


def batch_positions(count: int, batch_size: int, seed: int, draw: int) -> np.ndarray:
    """Return batch number `draw` of an endless series of shuffled passes. Every batch is full."""
    passes, offsets = np.divmod(draw * batch_size + np.arange(batch_size), count)
    return np.concatenate(
        [shuffled(count, seed, int(one))[offsets[passes == one]] for one in np.unique(passes)]
    )


def example_keys(
    seed: int, step: int, shape: tuple[int, ...], purpose: Purpose = Purpose.KEYS
) -> np.ndarray:
    return generator(seed, purpose, step).integers(2**32, size=shape, dtype=np.uint32)


def random_subset(images: ImageSet, most: int, seed: int = 0) -> ImageSet:
    chosen = generator(seed, Purpose.EVALUATION).permutation(len(images))[:most]
    return images.subset(np.sort(chosen))


def few_per_class(images: ImageSet, per_class: int | None, seed: int) -> ImageSet:
    """Keep at most `per_class` images of each class. A smaller draw is part of every larger one."""
    if per_class is None:
        return images
    counts = images.class_counts
    if short := [f"{images.classes[c]} ({counts[c]})" for c in np.flatnonzero(counts < per_class)]:
        log.warning(f"Some classes have fewer than {per_class} labels: {first_few(short)}.")
    return images.subset(positions_per_class(images.labels, per_class, seed))


def positions_per_class(labels: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    return np.flatnonzero(rank_within_class(labels, generator(seed, Purpose.LABELS)) < per_class)


def few_labels(images: ImageSet, count: int | None, seed: int) -> ImageSet:
    """Keep at most `count` images. A smaller draw is part of every larger one."""
    if count is None:
        return images
    if len(images) < count:
        log.warning(f"{images.source} gives only {len(images):,} of the {count:,} --labels.")
    return images.subset(positions_of_few(images.labels.clip(0), count, seed))


def positions_of_few(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Take one of each class first, and then keep to the classes' shares."""
    ranks = rank_within_class(labels, random := generator(seed, Purpose.LABELS))
    if count < len(classes := np.unique(labels)):
        raise UserError(f"--labels {count} cannot show all {len(classes)} classes. Raise it.")
    order = np.lexsort((random.random(len(labels)), ranks / np.bincount(labels)[labels]))
    return np.sort(order[:count])


def split_by_share(images: ImageSet, share: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """Return a train and a validation set, which has `share` of each class but never all of it.

    A group stays whole, and counts once, for the class of its first image.
    """
    units = np.arange(len(images)) if images.groups is None else images.groups[images.rows]
    _, firsts, unit_of = np.unique(units, return_index=True, return_inverse=True)
    ranks = rank_within_class(labels := images.labels[firsts], generator(seed, Purpose.FOLDS))
    sizes = np.bincount(labels)[labels]
    held_out = (ranks < np.minimum(np.rint(share * sizes), sizes - 1))[unit_of]
    return images.subset(np.flatnonzero(~held_out)), images.subset(np.flatnonzero(held_out))


@lru_cache(maxsize=4)
def shuffled(count: int, seed: int, pass_number: int) -> np.ndarray:
    return generator(seed, Purpose.ORDER, pass_number).permutation(count)


def rank_within_class(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return each example's place in a random order of its class, counted from zero."""
    order = np.lexsort((random.random(len(labels)), labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def positions_by_class(labels: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each label from 0 to the highest, in their order."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Return up to `most` of `count` positions, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).astype(int))
