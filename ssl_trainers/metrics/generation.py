"""FID, KID, Inception score, precision and recall are computed in one pass over the features."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.utils.cores import one_thread

MOST_KEPT = 10_000  # rows of features, for KID, precision and recall
_KID_SUBSETS, _KID_SUBSET_SIZE = 100, 1000
_NEIGHBOURS = 3
_SPLITS, _FEWEST_PER_SPLIT = 10, 1000
_BLOCK = 1000  # rows


class Statistics(NamedTuple):
    """This is all that the scores need of one set. Its size does not grow with the set's."""

    images: int
    mean: np.ndarray  # [D], float64
    covariance: np.ndarray  # [D, D], divided by n − 1
    kept: np.ndarray  # [up to MOST_KEPT, D]: a random choice, in random order
    inception_scores: np.ndarray  # one per split; none without logits


def summarise(batches: Iterable[dict[str, np.ndarray]], count: int) -> Statistics:
    """Summarise `batches` of `features` and perhaps `logits`, of `count` images in all."""
    # Sets are often sorted by class, so the kept rows and the splits follow a shuffled order.
    places = generator(0, Purpose.EVALUATION, 3).permutation(count)
    splits = _InceptionSplits(min(_SPLITS, max(1, count // _FEWEST_PER_SPLIT)))
    done = 0
    for block in _in_blocks(batches):
        features = block["features"].astype(np.float64)
        if not done:
            origin = features.mean(axis=0)  # sums about it lose no digits to a large mean
            total, products = np.zeros_like(origin), np.zeros((len(origin),) * 2)
            kept = np.empty((min(count, MOST_KEPT), len(origin)), np.float32)
        own = places[done : (done := done + len(features))]
        kept[own[own < len(kept)]] = features[own < len(kept)]
        features -= origin
        total += features.sum(axis=0)
        products += features.T @ features
        if "logits" in block:
            splits.add(block["logits"], own)
    covariance = (products - np.outer(total, total) / count) / (count - 1)
    return Statistics(count, origin + total / count, covariance, kept, splits.scores())


def frechet_distance(first: Statistics, second: Statistics) -> float:
    with one_thread():
        values, vectors = np.linalg.eigh(first.covariance)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    product = root @ second.covariance @ root
    with one_thread():
        shared = np.sqrt(np.linalg.eigvalsh(product).clip(0)).sum()
    spread = np.trace(first.covariance) + np.trace(second.covariance) - 2 * shared
    return max(0.0, float(np.sum(np.square(first.mean - second.mean)) + spread))


def squared_mmd(first: np.ndarray, second: np.ndarray) -> float:
    """Return the unbiased estimate with the kernel (a·b/d + 1)³, which can be negative."""

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        base = (a @ b.T).astype(np.float64) / a.shape[1] + 1
        return base * base * base

    def within(a: np.ndarray) -> float:
        values = kernel(a, a)
        return (values.sum() - np.trace(values)) / (len(a) * (len(a) - 1))

    return float(within(first) + within(second) - 2 * kernel(first, second).mean())


def kernel_distance(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return KID's mean and deviation over random subsets of at most half the smaller set."""
    size = max(2, min(_KID_SUBSET_SIZE, len(first) // 2, len(second) // 2))
    random = generator(0, Purpose.EVALUATION, 4)
    values = [
        squared_mmd(
            *(rows[random.choice(len(rows), size, replace=False)] for rows in (first, second))
        )
        for _ in range(_KID_SUBSETS)
    ]
    return float(np.mean(values)), float(np.std(values))


def precision_and_recall(real: np.ndarray, fake: np.ndarray) -> tuple[float, float]:
    """Follow Kynkäänniemi et al., NeurIPS 2019, on equally many rows of each set."""
    count = min(len(real), len(fake))
    centre = real.mean(axis=0)  # float32 distances keep more digits about it
    real, fake = real[:count] - centre, fake[:count] - centre
    return _share_covered(fake, by=real), _share_covered(real, by=fake)


def _share_covered(points: np.ndarray, by: np.ndarray) -> float:
    """Return the share of `points` that are nearer to a row of `by` than its third neighbour."""
    rank = min(_NEIGHBOURS, len(by) - 1)  # the row itself has rank 0
    radii = np.concatenate([np.partition(d, rank)[:, rank].copy() for d in _distances(by, by)])
    return float(np.concatenate([(d <= radii).any(axis=1) for d in _distances(points, by)]).mean())


def _distances(rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    """Yield squared distances, a block of rows at a time."""
    lengths = np.einsum("ij,ij->i", columns, columns)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        yield np.einsum("ij,ij->i", block, block)[:, None] - 2 * (block @ columns.T) + lengths


class _InceptionSplits:
    """ln IS is the entropy of the mean prediction less the mean entropy, so sums suffice."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._predictions: np.ndarray | float = 0.0
        self._entropies, self._sizes = np.zeros(count), np.zeros(count)

    def add(self, logits: np.ndarray, places: np.ndarray) -> None:
        from scipy import special

        p = special.softmax(logits.astype(np.float64), axis=1)
        members = np.arange(self._count)[:, None] == places % self._count
        self._predictions += members @ p
        self._entropies += members @ special.entr(p).sum(axis=1)
        self._sizes += members.sum(axis=1)

    def scores(self) -> np.ndarray:
        from scipy import special

        if not self._sizes.any():
            return np.empty(0)
        of_mean = special.entr(self._predictions / self._sizes[:, None]).sum(axis=1)
        return np.exp(of_mean - self._entropies / self._sizes)


def _in_blocks(batches: Iterable[dict[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    """Join batches, because a [D, D] product of a few rows costs as much as one of hundreds."""
    waiting: list[dict[str, np.ndarray]] = []
    for batch in batches:
        if sum(len(held["features"]) for held in waiting) >= _BLOCK:
            yield _joined(waiting)
            waiting = []
        waiting.append(batch)
    yield _joined(waiting)


def _joined(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
