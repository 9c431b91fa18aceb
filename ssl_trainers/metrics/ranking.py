"""This module ranks a gallery for each query, a block of queries at a time, and scores it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ssl_trainers.metrics.excluders import Excluder
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.utils.cores import one_thread

MetricName = Literal["euclidean", "sqeuclidean", "cityblock", "cosine"]
RECALL_AT = (1, 2, 4, 8, 16)
KEPT_MATCHES, CMC_RANKS = 10, 100
_DISTANCES_AT_ONCE = 1 << 22
_EXCLUDED = np.uint32(2**32 - 1)  # sorts after the bits of every distance


class Ranking(NamedTuple):
    """Arrays have a row per query. Those with no match have an AP of NaN, and a first hit of −1."""

    ap: np.ndarray
    market_ap: np.ndarray
    first_hit: np.ndarray  # from zero
    nearest: np.ndarray  # [Q, up to 10]: positions in the gallery; −1 once none is left
    distances: np.ndarray  # of those
    gallery_size: int

    @property
    def matched(self) -> np.ndarray:
        return self.first_hit >= 0

    def hit_within(self, ranks: int) -> float:
        return float(np.mean(self.first_hit[self.matched] < ranks))

    def scores(self) -> dict[str, Any]:
        """Average over the queries that have a match, of which there must be one."""
        ranks = range(1, min(CMC_RANKS, self.gallery_size) + 1)
        return {
            "mAP": float(self.ap[self.matched].mean()),
            "market_mAP": float(self.market_ap[self.matched].mean()),
            "CMC": [self.hit_within(rank) for rank in ranks],
            "recall_at": {str(k): self.hit_within(k) for k in RECALL_AT},
        }


def rank_gallery(
    queries: np.ndarray,
    query_ids: np.ndarray,
    gallery: np.ndarray,
    gallery_ids: np.ndarray,
    metric: MetricName,
    excluded: Excluder | None = None,
) -> Ranking:
    """Rank by distance; ties keep the gallery's order. A negative identity matches nothing."""
    count, size = len(queries), len(gallery)
    kept = min(KEPT_MATCHES, size)
    aps, first_hits = np.full((2, count), np.nan), np.full(count, -1)
    nearest, closeness = np.empty((count, kept), int), np.empty((count, kept), np.float32)
    measure = _distances_to(gallery, metric)
    step = max(1, _DISTANCES_AT_ONCE // size)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        # Floats from zero up sort as their bits do. With the position in the low half of one
        # integer, NumPy's vectorised sort is stable, and many times faster than a stable argsort.
        bits = measure(queries[rows]).view(np.uint32)
        if excluded:
            bits[excluded(rows)] = _EXCLUDED
        keys = bits.astype(np.uint64) << np.uint64(32) | np.arange(size, dtype=np.uint64)
        ordered = np.sort(keys, axis=1)
        closeness[rows] = (ordered[:, :kept] >> np.uint64(32)).astype(np.uint32).view(np.float32)
        nearest[rows] = ordered[:, :kept].astype(np.uint32)
        for row, identity in enumerate(query_ids[rows]):
            hits = np.flatnonzero(gallery_ids == identity) if identity >= 0 else np.empty(0, int)
            if len(hits := hits[bits[row, hits] != _EXCLUDED]):
                ranks = np.searchsorted(ordered[row], np.sort(keys[row, hits]))
                aps[:, start + row], first_hits[start + row] = average_precisions(ranks), ranks[0]
    nearest[np.isnan(closeness)] = -1  # as which the bits of the excluded read
    return Ranking(aps[0], aps[1], first_hits, nearest, closeness, size)


def leave_one_out(vectors: np.ndarray, identities: np.ndarray, metric: MetricName) -> Ranking:
    positions = np.arange(len(vectors))
    return rank_gallery(
        vectors, identities, vectors, identities, metric, lambda r: positions[r, None] == positions
    )


def average_precisions(ranks: np.ndarray) -> tuple[float, float]:
    """Return the mean precision at the hits' `ranks`, counted from zero, and Market-1501's.

    That variant averages each precision with the one a rank earlier.
    """
    earlier = np.arange(len(ranks))
    at_hit = (earlier + 1) / (ranks + 1)
    before = np.where(ranks > 0, earlier / np.maximum(ranks, 1), 1.0)
    return float(at_hit.mean()), float((at_hit + before).mean() / 2)


def cluster_agreement(vectors: np.ndarray, identities: np.ndarray, metric: MetricName) -> float:
    """Return the NMI of the identities and k-means, with a cluster for each."""
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.metrics import normalized_mutual_info_score

    vectors = vectors.astype(np.float64)  # k-means++ would convert them again for every centre
    vectors = unit_rows(vectors) if metric == "cosine" else vectors
    clusters = min(len(np.unique(identities)), len(np.unique(vectors, axis=0)))
    with one_thread():
        found = KMeans(clusters, n_init=1, random_state=0).fit_predict(vectors)
    return float(normalized_mutual_info_score(identities, found))


def _distances_to(gallery: np.ndarray, metric: MetricName) -> Callable[[np.ndarray], np.ndarray]:
    """Measure in float64, then round to float32, so that copies of an image tie."""

    def exact(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(np.float64)
        return unit_rows(vectors) if metric == "cosine" else vectors

    gallery = exact(gallery)
    lengths = np.einsum("ij,ij->i", gallery, gallery)

    def measure(queries: np.ndarray) -> np.ndarray:
        queries = exact(queries)
        if metric == "cityblock":
            from scipy.spatial.distance import cdist

            return cdist(queries, gallery, metric).astype(np.float32)
        if metric == "cosine":
            found = 1 - queries @ gallery.T
        else:
            found = (-2 * queries) @ gallery.T
            found += lengths
            found += np.einsum("ij,ij->i", queries, queries)[:, None]
        rounded = np.abs(found.astype(np.float32))  # below zero is rounding
        return np.sqrt(rounded) if metric == "euclidean" else rounded

    return measure
