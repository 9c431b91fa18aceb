"""Cross-validation folds keep the classes' shares, and divide no group."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import is_npz
from ssl_trainers.datasets.sampling.draws import (
    Purpose,
    generator,
    positions_by_class,
    rank_within_class,
)
from ssl_trainers.datasets.sources.arrays import read_arrays
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, manifest_column
from ssl_trainers.utils.errors import UserError

FOLDS = 5
Fold = tuple[np.ndarray, np.ndarray]  # the positions to learn from, and those held out


def can_have_groups(images: ImageSet, column: str) -> bool:
    return column in images.annotations or images.source.lower().endswith(
        (*MANIFEST_SUFFIXES, ".npz")
    )


def with_groups(images: ImageSet, column: str | None) -> ImageSet:
    """Return a copy with groups from a manifest's column, an .npz array or a data set's key."""
    if column is None:
        return images
    if not can_have_groups(images, column):
        raise UserError(
            f"--group-by reads a column, and {images.source} has none called '{column}'. Give a "
            f"manifest with the header path,label,{column}."
        )
    if column in images.annotations:
        names = np.asarray(images.annotations[column])
    elif is_npz(images.source):
        names = read_arrays(Path(images.source), column)[column]
    else:
        names = np.array(manifest_column(Path(images.source), column))
    if names.size != len(images.names):
        raise UserError(f"'{column}' of {images.source} needs one value for each image.")
    return replace(images, groups=np.array([_normalised(str(name)) for name in names.ravel()]))


def groups_of(images: ImageSet) -> np.ndarray | None:
    return None if images.groups is None else images.groups[images.rows]


def without_fold(images: ImageSet, fold: int | None, count: int, seed: int) -> ImageSet:
    """Return the train set of one of `count` folds, which are counted from one."""
    if fold is None:
        return images
    folds = stratified_folds(images.labels, count, seed, groups_of(images))
    if fold > len(folds):
        raise UserError(f"{images.source} gives {len(folds)} folds. Lower --held-out-fold {fold}.")
    return images.subset(folds[fold - 1][0])


def stratified_folds(
    labels: np.ndarray, count: int, seed: int, groups: np.ndarray | None = None
) -> list[Fold]:
    """Return up to `count` folds. Without groups, a class's only example is never held out."""
    random = generator(seed, Purpose.FOLDS)
    if groups is None:
        fold = np.where(
            np.bincount(labels)[labels] > 1, rank_within_class(labels, random) % count, -1
        )
    else:
        fold = _folds_of_groups(labels, np.unique(groups, return_inverse=True)[1], count, random)
    parts = [(fold != number, fold == number) for number in np.unique(fold[fold >= 0])]
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in parts if train.any()]


def _folds_of_groups(
    labels: np.ndarray, groups: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Give each group, large ones first, to the fold that has least of its classes so far."""
    weights, classes = 1 / np.bincount(labels)[labels], labels.max() + 1
    members = positions_by_class(groups)

    def shares_of(rows: np.ndarray) -> np.ndarray:
        """Return one group's share of each class. A table of all groups might not fit in memory."""
        return np.bincount(labels[rows], weights[rows], classes)

    sizes = np.array([shares_of(rows).sum() for rows in members])
    held, fold_of = np.zeros((count, classes)), np.empty(len(members), int)
    # Sizes are blurred, so that another seed gives other folds.
    for group in np.argsort(-sizes * random.uniform(0.5, 1.5, len(sizes))):
        shares = shares_of(members[group])
        fold_of[group] = np.lexsort((held.sum(axis=1), (held @ shares).round(12)))[0]
        held[fold_of[group]] += shares
    return fold_of[groups]


def _normalised(name: str) -> str:
    """Ignore case and leading zeros, which spreadsheets drop. A mistaken merge leaks nothing."""
    return str(int(name)) if name.isdecimal() else name.casefold()
