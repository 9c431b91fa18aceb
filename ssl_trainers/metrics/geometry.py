"""These functions describe features [N, D] without labels."""

import numpy as np

from ssl_trainers.utils.cores import one_thread


def unit_rows(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def effective_rank(features: np.ndarray) -> float:
    """Return RankMe (Garrido et al., 2023): e to the entropy of the singular values."""
    exact = features.astype(np.float64)
    gram = exact.T @ exact if exact.shape[1] < len(exact) else exact @ exact.T
    with one_thread():
        singular = np.sqrt(np.linalg.eigvalsh(gram).clip(0))
    shares = singular[singular > 0] / singular.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))


def spread(features: np.ndarray) -> float:
    """Return the root mean square distance of the unit vectors from their mean."""
    return float(np.sqrt(unit_rows(features.astype(np.float64)).var(axis=0).sum()))
