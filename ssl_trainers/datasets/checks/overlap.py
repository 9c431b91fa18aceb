"""Images that two sets share, whatever their names."""

import hashlib
from collections import defaultdict

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

_AT_ONCE = 256


def identities(images: ImageSet, by_file: bool) -> list[object]:
    """Equal for equal images. Comparing pixels also finds a copy in another lossless format."""
    if by_file:
        return images.checksums[images.rows].tolist()
    blocks = np.split(np.arange(len(images)), range(_AT_ONCE, len(images), _AT_ONCE))
    return [hashlib.sha1(one.tobytes()).digest() for block in blocks for one in images.raw(block)]


def shared_images(known: ImageSet, tested: ImageSet) -> list[tuple[str, str]]:
    """Pairs of paths: one of `tested`, then its twin. A set is searched for its own repeats."""
    # Decoding a streamed set again would take long, and one tile or frame says little of a file.
    by_file = any(one.streamed or one.is_excerpted for one in (known, tested))
    places = defaultdict(list)
    for position, identity in enumerate(own := identities(known, by_file)):
        places[identity].append(position)
    pairs = []
    for position, identity in enumerate(own if known is tested else identities(tested, by_file)):
        twin = places.get(identity, [-1])[0]
        if twin < 0 or (known is tested and twin == position):
            continue
        # Checksums of 32 bits collide by chance in large sets.
        if not by_file or np.array_equal(
            known.raw(np.array([twin])), tested.raw(np.array([position]))
        ):
            pairs.append((tested.names[tested.rows[position]], known.names[known.rows[twin]]))
    return pairs


def warn_of_overlap(known: ImageSet, tested: ImageSet, use: str = "training") -> list[str]:
    """Returns the warning too, if there is one."""
    if not (pairs := shared_images(known, tested)):
        return []
    place = "repeat others in it" if known is tested else f"are also in {known.source}, for {use}"
    warning = (
        f"{len(pairs):,} of the {len(tested):,} {tested.noun} of {tested.source} {place}, "
        f"which flatters the result: {first_few([f'{a} = {b}' for a, b in pairs], 3)}. Remove them."
    )
    log.warning(warning)
    return [warning]
