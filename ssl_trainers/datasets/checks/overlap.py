"""Images that two sets share, whatever their names."""

import hashlib
from collections import defaultdict

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

_BATCH_SIZE = 256


def _content_keys(images: ImageSet, by_file: bool) -> list[object]:
    """Equal for equal images. Comparing pixels also finds a copy in another lossless format."""
    if by_file:
        return images.checksums[images.rows].tolist()
    blocks = np.split(np.arange(len(images)), range(_BATCH_SIZE, len(images), _BATCH_SIZE))
    return [hashlib.sha1(one.tobytes()).digest() for block in blocks for one in images.raw(block)]


def shared_images(train: ImageSet, test: ImageSet) -> list[tuple[str, str]]:
    """Pairs of paths: one of `test`, then its twin. A set is searched for its own repeats."""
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
    """Returns the warning too, if there is one."""
    if not (pairs := shared_images(train, test)):
        return []
    place = "repeat others in it" if train is test else f"are also in {train.source}, for {use}"
    warning = (
        f"{len(pairs):,} of the {len(test):,} {test.noun} of {test.source} {place}, "
        f"which flatters the result: {first_few([f'{a} = {b}' for a, b in pairs], 3)}. Remove them."
    )
    log.warning(warning)
    return [warning]
