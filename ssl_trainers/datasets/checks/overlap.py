"""This check finds the images that two sets share, whatever their names."""

import hashlib
from collections import defaultdict

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

_BATCH_SIZE = 256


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
    pairs = []
    for position, key in enumerate(own if train is test else _content_keys(test, by_file)):
        twin = places.get(key, [-1])[0]
        if twin < 0 or (train is test and twin == position):
            continue
        # Checksums of 32 bits collide by chance in large sets.
        if not by_file or np.array_equal(
            train.raw(np.array([twin])), test.raw(np.array([position]))
        ):
            pairs.append((test.names[test.rows[position]], train.names[train.rows[twin]]))
    return pairs


def warn_of_overlap(train: ImageSet, test: ImageSet, use: str = "training") -> list[str]:
    """Log a warning if the sets share images, and return it in a list, which is otherwise empty."""
    if not (pairs := shared_images(train, test)):
        return []
    place = "repeat others in it" if train is test else f"are also in {train.source}, for {use}"
    warning = (
        f"{len(pairs):,} of the {len(test):,} {test.noun} of {test.source} {place}, "
        f"which flatters the result: {first_few([f'{a} = {b}' for a, b in pairs], 3)}. Remove them."
    )
    log.warning(warning)
    return [warning]
