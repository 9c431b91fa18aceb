"""Top-k retrieval: how often a query's nearest in the gallery include one of its class."""

from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.utils.console import log

TOP_K = (1, 5, 10, 20, 50)
_QUERIES_AT_ONCE = 256


def retrieve(
    probes: FrozenProbes, queries: ImageSet, gallery: ImageSet, seed: int | None
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the results of the run and of any `seed`'s random start, and the run's ranking."""
    log.info(f"Retrieving for {len(queries):,} queries among {len(gallery):,} {gallery.noun}")
    starts = {"retrieval": None} | ({} if seed is None else {"baseline_retrieval": seed})
    orders = {
        key: rank(*(probes.features(images, start)[FEATURES] for images in (queries, gallery)))
        for key, start in starts.items()
    }
    figures = {key: top_k(gallery.labels[order], queries.labels) for key, order in orders.items()}
    return figures, orders["retrieval"]


def rank(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Return positions [Q, up to 50] in the gallery, by falling cosine similarity."""
    gallery = unit_rows(gallery)
    blocks = np.split(queries, range(_QUERIES_AT_ONCE, len(queries), _QUERIES_AT_ONCE))
    orders = (np.argsort(-block @ gallery.T, axis=1, kind="stable") for block in blocks)
    return np.concatenate([order[:, : max(TOP_K)].copy() for order in orders])


def top_k(retrieved_labels: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    hits = retrieved_labels == labels[:, None]
    return {f"top_{k}": float(hits[:, :k].any(axis=1).mean()) for k in TOP_K}
