"""The stages of `suggest`: sample the pool, drop what is not worth a label, and choose."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.datasets.checks.copies import near_copies, originals_of
from ssl_trainers.datasets.checks.quality import blankness
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.datasets.sources.columns import is_unknown, label_column
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.table import heading
from ssl_trainers.evaluation.curation.manifests import (
    LABEL,
    PATH,
    Columns,
    absolute_paths,
    class_title,
    has_paths,
    is_label_heading,
    listed_columns,
    saved_as_files,
    target_titles,
)
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.evaluation.curation.selection import choose, doubt_of
from ssl_trainers.evaluation.curation.starting_points import StartingPoint
from ssl_trainers.evaluation.fit.sets import sampled_rows
from ssl_trainers.tasks.base import Task
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

_NUMBER = "index"  # Under this heading, no reader takes the numbers for targets.
_CANDIDATES_PER_CHOICE = 4  # at least
_MOST_LABELLED = 1000  # images that are encoded; all are searched for copies


class SuggestSettings(Settings):
    count: int = setting(50, "the number of images to choose", at_least=1, at_most=1000)
    encoders: tuple[str, ...] = setting(
        (), "runs or weights to use; by default RUN, or DINOv2-small and ResNet-18"
    )


class Suggestion(NamedTuple):
    images: ImageSet  # the most useful first
    titles: list[str]  # of the columns to fill in
    labelled: list[str]  # the sources that have labels already


def suggested(start: StartingPoint, count: int) -> Suggestion:
    fewest = _CANDIDATES_PER_CHOICE * count
    pool, labelled, titles = _open_sets(start, max(start.sampled, fewest))
    # `fit` encodes the lowest checksums too, so their features are cached.
    order = np.argsort(pool.checksums[pool.rows], kind="stable")
    pool = _worth_a_label(pool.subset(order[: max(start.candidates, fewest)]), labelled)
    if len(pool) < count:
        log.warning(f"{pool.source} has only {len(pool):,} images to offer.")
    share = min(1, _MOST_LABELLED / max(sum(map(len, labelled)), 1))
    sets = [*(random_subset(one, math.ceil(share * len(one))) for one in labelled), pool]
    describer, doubt = start.describer_for(pool), None
    vectors, _, probabilities = describer.describe(sets, np.vstack(list(map(thumbnails_of, sets))))
    if probabilities is not None:
        doubt = doubt_of(probabilities, describer.activation == "softmax")
    log.info(f"Choosing by {'coverage' if doubt is None else 'doubt and coverage'}")
    first = len(vectors) - len(pool)
    chosen = np.array(choose(vectors, first, min(count, len(pool)), doubt)) - first
    return Suggestion(pool.subset(chosen), titles, [one.source for one in labelled])


def columns_to_fill(chosen: ImageSet, titles: Sequence[str], folder: Path) -> Columns:
    """The pool's own columns, such as patients, are kept. Arrays are saved as files in `folder`."""
    if chosen.listing and has_paths(chosen.source, chosen.listing):
        own = listed_columns(chosen.source, chosen.listing.subset(chosen.rows.tolist()))
    else:
        own = saved_as_files(chosen, folder, "suggest")
    is_table = chosen.listing and chosen.listing.table
    kept = [t for t in target_titles(own) if is_table and not is_label_heading(t)]
    known = {heading(title) for title in (_NUMBER, *kept)}
    return (
        {_NUMBER: [str(number + 1) for number in range(len(chosen))], PATH: own[PATH]}
        | {title: [""] * len(chosen) for title in titles if heading(title) not in known}
        | {title: own[title] for title in kept if title != _NUMBER}
    )


def _worth_a_label(pool: ImageSet, labelled: Sequence[ImageSet]) -> ImageSet:
    own = thumbnails_of(pool)
    both = np.concatenate([own, *map(thumbnails_of, labelled)])
    # A labelled image stands for its group of copies, and otherwise the largest does.
    preferred = [
        *range(len(pool), len(both)),
        *np.argsort(-pool.original_sizes.prod(axis=1), kind="stable").tolist(),
    ]
    copies = originals_of(near_copies(both, most=len(pool)), preferred)
    is_blank, is_copy = blankness(pool, own) > 0, np.isin(np.arange(len(pool)), list(copies))
    if not len(kept := np.flatnonzero(~is_blank & ~is_copy)):
        raise _nothing_left(pool.source)
    if len(kept) < len(pool):
        blanks, copies = is_blank.sum(), (is_copy & ~is_blank).sum()
        log.info(f"Passing over blanks ({blanks:,}) and copies ({copies:,})")
    return pool.subset(kept)


def _open_sets(start: StartingPoint, most: int) -> tuple[ImageSet, list[ImageSet], list[str]]:
    """Return `most` images without a label, those with one, and the titles that these fill."""
    source, labelled_sources, task, reader, *_ = start
    listing = reader.list(source)
    with_classes = task.opening.get("with_classes", True)
    listings = {one: reader.list(one, with_classes) for one in labelled_sources}
    rows = {one: _labelled_rows(one, own, task) for one, own in listings.items() if own}
    if listing and source not in listings and len(own := _rows_with_a_label(listing)):
        listings[source], rows[source] = listing, own
    taken = {
        path
        for one, own in listings.items()
        if own
        for path in _identities(one, own, [own.names[row] for row in rows[one]])
    }

    def unlabelled(names: Sequence[str]) -> np.ndarray:
        free = np.flatnonzero([path not in taken for path in _identities(source, listing, names)])
        if not len(free):
            raise _nothing_left(source)
        return sampled_rows(source, names, free, most)

    pool = reader.open(source, listing, unlabelled if listing else None)
    sets = [_open_labelled(one, own, rows.get(one), reader) for one, own in listings.items()]
    if not has_paths(source, listing):  # Arrays carry their own labels.
        sets += [pool.subset(np.flatnonzero(pool.labels != UNLABELLED))] * (source not in listings)
        free = np.flatnonzero(pool.labels == UNLABELLED)
        pool = pool.subset(sampled_rows(source, pool.paths, free, most))
    if not len(pool):
        raise _nothing_left(source)
    titles = next((_titles(one, own, with_classes) for one, own in listings.items() if own), [])
    return pool, list(filter(None, sets)), titles or [LABEL]


def _titles(source: str, listing: Listing, with_classes: bool) -> list[str]:
    """Classes get the heading that leaves no doubt, whatever other columns a pool adds."""
    titles = target_titles(columns := listed_columns(source, listing))
    if not with_classes:
        return titles
    return [LABEL, *(title for title in titles if title not in (class_title(columns), LABEL))]


def _nothing_left(source: str) -> UserError:
    return UserError(
        f"Each image of {source} has a label, is a copy of one that has, or is blank. Give --data "
        "a pool with other images."
    )


def _identities(source: str, listing: Listing | None, names: Sequence[str]) -> list[str]:
    return list(map(os.path.normpath, absolute_paths(source, listing, names)))


def _labelled_rows(source: str, listing: Listing, task: Task) -> np.ndarray:
    """A source without any label stands for images that are being labelled elsewhere."""
    rows = np.flatnonzero(np.array(task.listed_labels(source, listing)) != NO_CLASS)
    return rows if len(rows) else np.arange(len(listing.names))


def _rows_with_a_label(listing: Listing) -> np.ndarray:
    """In a pool, only a column that is headed as labels counts. Its folders are no classes."""
    if not listing.table or (column := label_column(listing.table)) is None:
        return np.empty(0, int)
    return np.flatnonzero([not (is_unknown(c) or c == "-1") for c in listing.table.cells(column)])


def _open_labelled(
    source: str, listing: Listing | None, rows: np.ndarray | None, reader: Reader
) -> ImageSet:
    if rows is not None:
        return reader.open(source, listing, lambda _: rows)
    images = reader.open(source, listing)
    return images.subset(np.flatnonzero(images.labels != UNLABELLED)) if images.classes else images
