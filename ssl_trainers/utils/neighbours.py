"""This module finds nearest neighbours with Faiss (Douze et al., 2024)."""

import math
from typing import Any

import numpy as np

_MOST_EXACT = 5000  # vectors; among more, only the nearest clusters are searched
_TRAINING_PER_CLUSTER = 40  # vectors; Faiss warns of fewer than 39


class NeighbourIndex:
    """An index of `vectors` [N, D]. A large one searches `probes` of about √N clusters."""

    def __init__(self, vectors: np.ndarray, probes: int = 16) -> None:
        import faiss  # Commands that search nothing do without it.

        count, width = vectors.shape
        self._index: Any = faiss.IndexFlatL2(width)
        if count > _MOST_EXACT:
            self._index = faiss.index_factory(width, f"IVF{math.isqrt(count)},Flat")
            self._index.cp.max_points_per_centroid = _TRAINING_PER_CLUSTER
            self._index.train(vectors)
            self._index.nprobe = probes
        self._index.add(vectors)

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return positions and squared distances [Q, count], nearest first. A miss is at −1."""
        distances, positions = self._index.search(queries, count)
        return positions, distances.clip(0)


def nearest_others(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Search for each of `vectors` among the others, of which there must be `count`."""
    positions, distances = NeighbourIndex(vectors).search(vectors, count + 1)
    # Among equal vectors, a vector itself need not come first.
    is_self = positions == np.arange(len(vectors))[:, None]
    others = np.argsort(is_self, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(positions, others, 1), np.take_along_axis(distances, others, 1)
