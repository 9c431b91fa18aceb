"""An excluder marks the gallery entries that count as neither hits nor misses for a query."""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ssl_trainers.utils.errors import UserError

ExcluderName = Literal["none", "diagonal", "market1501", "duke"]
Excluder = Callable[[slice], np.ndarray]  # from some queries to bool [queries, gallery]

_JUNK = "-1"
_FILE_NAMES = {  # the identity and the camera; an example
    "market1501": (re.compile(r"(-?\d+)_c(\d+)s\d+_"), "0002_c1s1_000451_03.jpg"),
    "duke": (re.compile(r"(-?\d+)_c(\d+)_"), "0005_c2_f0046985.jpg"),
}
CAMERA_EXCLUDERS = tuple(_FILE_NAMES)


def excluder(name: ExcluderName, queries: Sequence[str], gallery: Sequence[str]) -> Excluder | None:
    """`diagonal` leaves out the query's own path. The others leave out its identity as seen by
    its own camera, and junk, whose identity is −1.
    """
    if name == "none":
        return None
    if name == "diagonal":
        own, theirs = numbered(queries, gallery)
        return lambda rows: own[rows, None] == theirs
    query_views, gallery_views = (identities_and_cameras(name, p) for p in (queries, gallery))
    own, theirs = numbered(query_views, gallery_views)
    junk = np.array([identity == _JUNK for identity, _ in gallery_views])
    return lambda rows: (own[rows, None] == theirs) | junk


def identities_and_cameras(name: str, paths: Sequence[str]) -> list[tuple[str, int]]:
    pattern, example = _FILE_NAMES[name]
    found = []
    for path in paths:
        if not (match := pattern.match(posixpath.basename(path).lower())):
            raise UserError(
                f"--excluder {name} reads file names such as {example}, and {path} is not one. "
                "Give another --excluder."
            )
        found.append((str(int(match[1])), int(match[2])))
    return found


def numbered(*lists: Sequence[object]) -> list[np.ndarray]:
    """Number the items, so that equal ones get the same number in all lists."""
    numbers: dict[object, int] = {}
    return [np.array([numbers.setdefault(item, len(numbers)) for item in each]) for each in lists]
