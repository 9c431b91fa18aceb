"""Cross-validation folds keep the shares of the targets, and divide no group."""

from collections.abc import Sequence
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
from ssl_trainers.datasets.sources.class_names import plain_label
from ssl_trainers.datasets.sources.listing import VOLUME
from ssl_trainers.datasets.sources.table import Table, heading
from ssl_trainers.utils.errors import UserError, first_few

FOLDS = 5
Fold = tuple[np.ndarray, np.ndarray]  # the positions to learn from, and those held out


def can_have_groups(images: ImageSet, column: str) -> bool:
    has_table = images.listing and images.listing.table
    is_array = column in images.annotations or is_npz(images.source)
    return bool(has_table or is_array or _header_keys(images, column) or heading(column) == "path")


def with_groups(images: ImageSet, column: str | None) -> ImageSet:
    """Return a copy with groups from a table's column, an array, or the files' headers.

    Without a `column`, the slices of a volume remain a group. Groups from headers are only numbers.
    """
    if column is None:
        return images
    if not can_have_groups(images, column):
        kinds = " or ".join(images.listing.groups) if images.listing else ""
        raise UserError(
            f"--group-by reads a column, and {images.source} has none called '{column}'. Give a "
            f"manifest with the header path,label,{column}{f', or group by {kinds}' * bool(kinds)}."
        )
    if images.listing and (keys := _header_keys(images, column)):
        lacking = [images.names[row] for row in images.rows if not keys[row]]
        if lacking and heading(column) != VOLUME:
            raise UserError(
                f"No header gives the {column} of {first_few(lacking)} in {images.source}. Give a "
                f"manifest with the header path,label,{column}."
            )
        return replace(images, groups=images.listing.group_numbers(heading(column)))
    if column in images.annotations:
        names = np.asarray(images.annotations[column])
    elif heading(column) == "path":
        names = np.array(images.names)
    elif images.listing and images.listing.table:
        names = np.array(_filled_cells(images.listing.table, column, images.rows))
    else:
        names = read_arrays(Path(images.source), column)[column]
    if names.size != len(images.names):
        raise UserError(f"'{column}' of {images.source} needs one value for each image.")
    return replace(images, groups=np.array([_normalised(str(name)) for name in names.ravel()]))


def groups_of(images: ImageSet) -> np.ndarray | None:
    return None if images.groups is None else images.groups[images.rows]


def shared_groups(train: ImageSet, held_out: ImageSet, column: str | None) -> str | None:
    """Say which groups two sets share, or return "". None means that they cannot be compared.

    Both have their groups by `column`. A group from a header is told by one of its files.
    """
    ours, theirs = (_header_keys(one, column or VOLUME) for one in (train, held_out))
    if ours and theirs:
        known = {ours[row] for row in train.rows} - {""}
        files = {theirs[row]: held_out.names[row] for row in held_out.rows[::-1]}
        shared = [f"of {name}" for key, name in reversed(files.items()) if key in known]
    elif column is None or heading(column) == "path":
        shared = []
    elif ours or theirs:
        return None
    else:
        names = [np.asarray(groups_of(one)) for one in (train, held_out)]
        shared = np.intersect1d(names[0], names[1]).tolist()
    both = f"{train.source} and {held_out.source}"
    return f"{both} share the {column or VOLUME} {first_few(shared)}." if shared else ""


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
    return _as_folds(fold)


def quantile_folds(
    values: np.ndarray, count: int, seed: int, groups: np.ndarray | None = None
) -> list[Fold]:
    """Give each fold one of every `count` neighbouring values or, with groups, of each quantile."""
    ranks = np.lexsort((generator(seed, Purpose.FOLDS, 1).random(len(values)), values)).argsort()
    strata = max(1, len(values) // count) if groups is None else count
    labels = np.minimum(ranks // max(count, len(values) // strata), strata - 1)
    return stratified_folds(labels, count, seed, groups)


def iterative_folds(
    present: np.ndarray, count: int, seed: int, groups: np.ndarray | None = None
) -> list[Fold]:
    """Stratify by the tags that are `present` [N, tags], as Sechidis et al. do (ECML 2011).

    The rarest tag goes first. Each example or group that has it joins the fold with least of it.
    """
    units = np.arange(len(present)) if groups is None else np.unique(groups, return_inverse=True)[1]
    # The last column counts all examples, so it places those without a tag, and settles ties.
    owned = np.zeros((units.max() + 1, present.shape[1] + 1))
    np.add.at(owned, units, np.column_stack([present, np.ones(len(present))]))
    held, fold_of = np.zeros((count, owned.shape[1])), np.full(len(owned), -1)
    order = generator(seed, Purpose.FOLDS).permutation(len(owned))
    while len(waiting := order[fold_of[order] < 0]):
        left = owned[waiting].sum(axis=0)
        tag = np.where(left > 0, left, np.inf).argmin()
        for unit in waiting[owned[waiting, tag] > 0]:
            fold_of[unit] = np.lexsort((held[:, -1], held[:, tag]))[0]
            held[fold_of[unit]] += owned[unit]
    return _as_folds(fold_of[units])


def _as_folds(fold: np.ndarray) -> list[Fold]:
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


def _header_keys(images: ImageSet, column: str) -> Sequence[str]:
    """Return the keys of a kind of group that the files give. A table's own column comes first."""
    listing, kind = images.listing, heading(column)
    if not listing or (listing.table and kind in listing.table.headings):
        return ()
    return listing.groups.get(kind, ())


def _filled_cells(table: Table, column: str, rows: np.ndarray) -> list[str]:
    cells, lines = table.cells(table.column_headed(column)), table.lines
    if empty := sorted({lines[row] for row in rows if not cells[row]}):
        raise UserError(f"{table.path} has no '{column}' on lines {first_few(empty)}. Fill it in.")
    return list(map(plain_label, cells))


def _normalised(name: str) -> str:
    """Ignore case and leading zeros, which spreadsheets drop. A mistaken merge leaks nothing."""
    return str(int(name)) if name.isdecimal() else name.casefold()
