"""The cache keeps feature vectors under the hash of the pixels that they were computed from."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing

import numpy as np
from safetensors.numpy import load, save

from ssl_trainers.datasets.cache.entries import cached_entry
from ssl_trainers.datasets.image_set import ImageSet

Features = dict[str, np.ndarray]
_DATABASE = ".features.sqlite"  # It grows, and hidden files are not part of an entry's checksum.
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (pixels BLOB PRIMARY KEY, vectors BLOB)"


def cached_features(
    key: str, images: ImageSet, compute: Callable[[ImageSet], Features]
) -> Features:
    """Return a row for each of `images`, and call `compute` on those that `key` has not seen."""
    pixels = images.take(np.arange(len(images)))
    hashes = [hashlib.sha256(image.tobytes()).digest() for image in pixels]
    entry = cached_entry(["features", key, *pixels.shape[1:], pixels.dtype], "", lambda _: None)
    with closing(sqlite3.connect(entry / _DATABASE, timeout=600)) as database:
        database.execute(_SCHEMA)
        query = f"SELECT * FROM features WHERE pixels IN ({','.join('?' * len(hashes))})"
        stored = dict(database.execute(query, hashes))
        if missing := [position for position, own in enumerate(hashes) if own not in stored]:
            computed = compute(images.subset(np.array(missing)))
            new = {
                hashes[position]: save({name: values[row] for name, values in computed.items()})
                for row, position in enumerate(missing)
            }
            with database:
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
            stored |= new
    rows = [load(stored[own]) for own in hashes]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
