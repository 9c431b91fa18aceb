"""This check finds the images that two sets share, whatever their names."""

import hashlib
from collections import defaultdict

import numpy as np

from ssl_trainers.datasets.checks.copies import Copy, near_copies, originals_of
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import groups_of
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

FLATTERS = "which flatters the result"  # in every warning of a leak
_BATCH_SIZE = 256
_TOLERATED_SHARE = 0.003  # of near copies, which are too few to matter
_MOST_SEARCHED, _MOST_KNOWN = 1000, 50_000  # images, of the test set and of the train set


def _content_keys(images: ImageSet, by_file: bool) -> list[object]:
    """Return keys that are equal for equal images. Pixels also match across lossless formats."""
    if by_file:
        return images.checksums[images.rows].tolist()
    blocks = np.split(np.arange(len(images)), range(_BATCH_SIZE, len(images), _BATCH_SIZE))
    return [hashlib.sha1(one.tobytes()).digest() for block in blocks for one in images.raw(block)]


def shared_images(train: ImageSet, test: ImageSet) -> list[tuple[str, str]]:
    """Pair each test path with its copy in `train`. A set given twice is searched for repeats."""
    # Decoding a streamed set again would take long, and one tile or frame says little of a file.
    by_file = any(one.streamed or one.is_excerpted for one in (train, test))
    places = defaultdict(list)
    for position, key in enumerate(own := _content_keys(train, by_file)):
        places[key].append(position)
    pairs, groups = [], groups_of(test)
    for position, key in enumerate(own if train is test else _content_keys(test, by_file)):
        twin = places.get(key, [-1])[0]
        if twin < 0 or (train is test and twin == position):
            continue
        # No fold divides a group, and the blank slices at the ends of volumes give nothing away.
        if groups is not None and (
            (train is test and groups[twin] == groups[position])
            or np.ptp(test.raw(np.array([position]))) == 0
        ):
            continue
        # Checksums of 32 bits collide by chance in large sets.
        if not by_file or np.array_equal(
            train.raw(np.array([twin])), test.raw(np.array([position]))
        ):
            pairs.append((test.names[test.rows[position]], train.names[train.rows[twin]]))
    return pairs


def nearly_shared_images(train: ImageSet, test: ImageSet) -> list[tuple[str, str]]:
    """Do what `shared_images` does for near copies, among samples that take a few seconds."""
    if train.streamed or test.streamed or train.noun != ImageSet.noun:
        return []
    gallery = _shuffled(train, _MOST_KNOWN)
    queries = gallery if train is test else _shuffled(test, _MOST_SEARCHED)
    others = None if train is test else thumbnails_of(gallery)
    copies = near_copies(thumbnails_of(queries), others, _MOST_SEARCHED, sure=True)
    if train is test:  # No fold divides a group, such as the slices of a volume.
        in_order = np.argsort(gallery.rows).tolist()
        copies = list(originals_of(across_groups(copies, gallery), in_order).values())
    ours, theirs = queries.paths, gallery.paths
    best_last = sorted(copies, key=lambda one: one.score)
    return sorted({ours[one.query]: theirs[one.original] for one in best_last}.items())


def across_groups(copies: list[Copy], images: ImageSet) -> list[Copy]:
    """Leave out the pairs within a group, where images are expected to be alike."""
    if (groups := groups_of(images)) is None:
        return copies
    return [one for one in copies if groups[one.query] != groups[one.original]]


def _shuffled(images: ImageSet, most: int) -> ImageSet:
    return images.subset(generator(0, Purpose.EVALUATION).permutation(len(images))[:most])


def warn_of_overlap(train: ImageSet, test: ImageSet, use: str = "training") -> list[str]:
    """Log a warning of exact copies and one of near copies, if there are any, and return them."""
    warnings, whole = [], f"of the {len(test):,} {test.noun} of {test.source}"
    if exact := shared_images(train, test):
        place = "repeat others in it" if train is test else f"are also in {train.source}, for {use}"
        examples = first_few([f"{a} = {b}" for a, b in exact], 3)
        warnings.append(f"{len(exact):,} {whole} {place}, {FLATTERS}: {examples}. Remove them.")
    named = {path for path, _ in exact}
    near = [pair for pair in nearly_shared_images(train, test) if pair[0] not in named]
    if len(near) > _TOLERATED_SHARE * min(len(test), _MOST_SEARCHED):
        place = "others in it" if train is test else f"some in {train.source}, for {use}"
        is_sampled = len(test) > _MOST_SEARCHED or len(train) > _MOST_KNOWN
        warnings.append(
            f"{'At least ' * is_sampled}{len(near):,} {whole} are near copies of {place}, "
            f"{FLATTERS}: {first_few([f'{a} ≈ {b}' for a, b in near], 3)}. "
            "'ssl-trainers inspect --audit' shows them all."
        )
    for warning in warnings:
        log.warning(warning)
    return warnings
