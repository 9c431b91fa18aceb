"""This check finds near copies: images that were resized, recompressed, cropped or mirrored.

Coarse descriptors of a few windows propose pairs of thumbnails. Each pair is aligned, and then
compared in the detail that the set's images do not have in common. A network's features would not
do, because they are trained to ignore what tells one image from its like.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.checks.thumbnails import PLACES, SIDE, gaussians, sampled
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.cores import one_thread
from ssl_trainers.utils.neighbours import NeighbourIndex

SURE_SCORE = 0.95  # Different images hardly ever reach it.
# Lengths are in a thumbnail's pixels. A window with a negative scale mirrors.
_WINDOWS = np.array(
    [
        (scale, down, mirror * scale, across)
        for scale, mirror in product((1, 0.88, 1.14), (1, -1))
        for down, across in product((0, -1.2, 1.2), repeat=2)
    ],
    np.float32,
)
_WHOLE = _WINDOWS[:1]
_FINEST, _COARSEST = 0.7, 2.5  # the deviations of the Gaussians between which detail lies
_GRID, _GRID_BLUR = np.linspace(-10.5, 10.5, 8, dtype=np.float32), 1.3  # of a descriptor
_SURE_REACH, _FARTHEST = 0.4, 4.0  # squared distances between descriptors
_WHITENING_FLOOR = 0.1  # of the mean variance
_CANDIDATES, _HITS, _PROBES = 4, 2, 3  # for each image; for each of its windows; clusters searched
_ALIGNED, _ALIGNING_STEPS, _LEAST_OVERLAP = PLACES[3:-3], 5, 0.5
_COMMON_PATTERNS, _FOLDS, _SAMPLED = 32, 3, 500
_SAME = 0.998  # a correlation of detail
_LEAST_ENERGY = 0.003  # of an image's detail, which has 1, counts as its own
_UNRELATED = 2.0  # the difference of two images that share no detail
_SHADING_WEIGHT = 2.0
_LEAST_LIMIT, _MOST_LIMIT, _LIMIT_FACTOR = 0.1, 0.7, 0.3
_AT_ONCE = 128  # images


class Copy(NamedTuple):
    query: int
    original: int  # a position in the gallery
    score: float  # about the correlation of their detail; 1 for equal images


def near_copies(
    queries: np.ndarray,
    gallery: np.ndarray | None = None,
    most: int | None = None,
    sure: bool = False,
) -> list[Copy]:
    """Pair the first `most` thumbnails with up to four copies each, in `gallery` or among all.

    Finding only those that are `sure` is quicker. The others need a large gallery to be told from
    images that are merely alike, so it is better to search two sets as one.
    """
    is_own, gallery = gallery is None, queries if gallery is None else gallery
    if not (len(queries := queries[:most]) and len(gallery)):
        return []
    # Both sets teach what is common, since one of them may be too small to.
    first_query = 0 if is_own else len(gallery)
    order = np.random.default_rng(0).permutation(max(len(gallery), first_query + len(queries)))
    fold_of, drawn = order.argsort() % _FOLDS, order[: _FOLDS * _SAMPLED]
    sample = np.stack([gallery[n] if n < len(gallery) else queries[n - first_query] for n in drawn])
    with one_thread():  # The products are small.
        whitening = _whitening(sample)
        patterns = [_common_patterns(sample[fold::_FOLDS]) for fold in range(_FOLDS)]
        described = [_descriptors(gallery[rows], _WHOLE, whitening) for rows in _blocks(gallery)]
        index = NeighbourIndex(np.concatenate(described)[:, 0], _PROBES)
        originals = np.empty((len(queries), _CANDIDATES), int)
        differences = np.full(originals.shape, _UNRELATED)
        for block in with_progress(blocks := _blocks(queries), "Searching for copies", len(blocks)):
            descriptors = _descriptors(queries[block], _WINDOWS, whitening)
            originals[block], windows = _candidates(
                index, descriptors, block if is_own else None, _SURE_REACH if sure else _FARTHEST
            )
            # A pair is judged by the patterns of the fold that holds neither of its images.
            own, other = fold_of[first_query + block, None], fold_of[originals[block]]
            folds = np.where(own == other, own + 1, -own - other) % _FOLDS
            for fold, common in enumerate(patterns):
                rows, ranks = np.nonzero((folds == fold) & (originals[block] >= 0))
                pairs = gallery[originals[block[rows], ranks]], queries[block[rows]]
                differences[block[rows], ranks] = _differences(*pairs, windows[rows, ranks], common)
    is_copy = differences < _limits(
        differences, patterns[0], sample[min(1, len(sample) - 1) :: _FOLDS]
    )
    scores = 1 - differences / _UNRELATED
    is_copy &= scores > SURE_SCORE * sure
    columns = np.nonzero(is_copy)[0], originals[is_copy], scores[is_copy]
    return list(map(Copy, *(column.tolist() for column in columns)))


def originals_of(copies: Sequence[Copy], preferred: Sequence[int]) -> dict[int, Copy]:
    """Keep the most `preferred` of each group within one set, and map the others to it.

    A copy of a copy belongs to the group only while little is lost on the way, so that a slowly
    changing scene does not shrink to one image.
    """
    links: dict[int, dict[int, float]] = defaultdict(dict)
    for one, other, score in copies:
        links[one][other] = links[other][one] = max(score, links[one].get(other, 0))
    found: dict[int, Copy] = {}
    seen = set()
    for kept in (position for position in preferred if position in links and position not in seen):
        seen.add(kept)
        for position, so_far in (group := [(kept, 1.0)]):
            for other, score in links[position].items():
                if other not in seen and (position == kept or so_far * score > SURE_SCORE):
                    seen.add(other)
                    found[other] = Copy(other, kept, so_far * score)
                    group.append((other, so_far * score))
    return found


def _limits(differences: np.ndarray, common: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The more an image and its set resemble other images, the less a copy of it may differ.

    The third best match is seldom a copy. If it is, the least limit holds, which is safe as far as
    there were images to learn the `common` patterns from. In a small set close matches are rare,
    but the patterns still tell how little detail of their own the images of `others` have.
    """
    third = np.sort(differences, axis=1)[:, 2:3]
    unrelated = np.minimum(third, np.quantile(third, 0.25))
    least = _LEAST_LIMIT * max(common.shape[1] / _COMMON_PATTERNS, 0.2) ** 2
    most = min(_LEAST_LIMIT + np.median(_own_energy(_fine_detail(others), common)), _MOST_LIMIT)
    return np.clip(_LIMIT_FACTOR * unrelated**2, least, most)


def _blocks(thumbnails: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(thumbnails)), range(_AT_ONCE, len(thumbnails), _AT_ONCE))


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails - sampled(thumbnails, _WHOLE, PLACES, _COARSEST)


def _unit(maps: np.ndarray) -> np.ndarray:
    """Flatten the last two axes, and scale to unit length."""
    x = maps.reshape(*maps.shape[:-2], maps.shape[-2] * maps.shape[-1])
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + np.float32(1e-12))


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    return _unit(sampled(_detail(thumbnails), _WHOLE, PLACES, _FINEST))


def _own_energy(x: np.ndarray, common: np.ndarray) -> np.ndarray:
    return (np.square(x).sum(axis=1) - np.square(x @ common).sum(axis=1)).clip(0)


def _descriptors(thumbnails: np.ndarray, windows: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return unit vectors [N, windows, D]."""
    samples = _unit(sampled(_detail(thumbnails)[:, None], windows, _GRID, _GRID_BLUR))
    return _unit((samples @ whitening)[..., None])


def _whitening(sample: np.ndarray) -> np.ndarray:
    """Return a matrix that damps what many descriptors share, such as an object in the centre."""
    plain = _unit(sampled(_detail(sample), _WHOLE, _GRID, _GRID_BLUR))
    energies, axes = np.linalg.eigh(plain.T @ plain)
    return axes / np.sqrt(energies + _WHITENING_FLOOR * energies.mean() + 1)


def _common_patterns(sample: np.ndarray) -> np.ndarray:
    """Return the first principal axes [SIDE², K] of the images' detail."""
    x = _fine_detail(sample)
    x = x[~np.triu(x @ x.T > _SAME, 1).any(axis=0)]  # Copies of one image make no common pattern.
    energies, weights = np.linalg.eigh((x @ x.T).astype(float))
    count = min(_COMMON_PATTERNS, int((energies > 1e-3).sum()) // 2)
    kept = slice(len(x) - count, None)
    return x.T @ (weights[:, kept] / np.sqrt(energies[kept])).astype(np.float32)


def _candidates(
    index: NeighbourIndex, descriptors: np.ndarray, own: np.ndarray | None, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's best matches, with −1 for none, and the windows in which they match."""
    found = index.search(descriptors.reshape(-1, descriptors.shape[-1]), _HITS)
    positions, distances = (one.reshape(len(descriptors), -1) for one in found)
    if own is not None:
        distances[positions == own[:, None]] = np.inf
    rows, matches, windows = np.arange(len(descriptors)), [], []
    for _ in range(_CANDIDATES):
        best = distances.argmin(axis=1)
        matches.append(np.where(distances[rows, best] < reach, positions[rows, best], -1))
        windows.append(_WINDOWS[best // _HITS])
        distances[positions == positions[rows, best, None]] = np.inf
    return np.stack(matches, axis=1), np.stack(windows, axis=1)


def _aligned(fixed: np.ndarray, moving: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Refine the windows in which `moving` shows `fixed`, as Lucas and Kanade (1981) do."""
    target, moving = _unit(sampled(_detail(fixed), _WHOLE, _ALIGNED, 1)), _detail(moving)
    side = len(_ALIGNED)
    down, across = (np.gradient(target.reshape(-1, side, side), axis=axis) for axis in (1, 2))
    slopes = np.stack([down * _ALIGNED[:, None], down, across * _ALIGNED, across], axis=1)
    slopes = slopes.reshape(-1, 4, side**2)
    # Along a stripe there is no slope, and the damping keeps the window from drifting.
    damping = 1e-3 * np.eye(4, dtype=np.float32)
    solver = np.linalg.inv(slopes @ slopes.swapaxes(1, 2) + damping) @ slopes
    for _ in range(_ALIGNING_STEPS):
        residual = target - _unit(sampled(moving, windows, _ALIGNED, 1))
        windows = windows + (solver @ residual[..., None])[..., 0] * windows[:, [0, 0, 2, 2]]
    return windows


def _differences(
    fixed: np.ndarray, moving: np.ndarray, windows: np.ndarray, common: np.ndarray
) -> np.ndarray:
    """Return the energy of each aligned pair's difference, over that of the image's own detail."""
    windows, edge = _aligned(fixed, moving, windows), SIDE / 2 - 1
    places = windows[:, ::2, None] * PLACES + windows[:, 1::2, None]
    is_inside = (np.abs(places) < edge) & (np.abs(PLACES) < edge)
    rows, columns = is_inside[:, 0], is_inside[:, 1]
    overlap = rows[:, :, None] & columns[:, None]
    # The blur keeps within the overlap, since one image knows nothing of what lies beyond it.
    blurs = (gaussians(PLACES, _COARSEST) * inside[:, None] for inside in (rows, columns))
    down, across = (blur / blur.sum(axis=-1, keepdims=True).clip(1e-9) for blur in blurs)

    pair = np.stack(
        [sampled(fixed, _WHOLE, PLACES, _FINEST), sampled(moving, windows, PLACES, _FINEST)]
    )
    coarse = overlap * (down @ pair @ across.swapaxes(1, 2))
    details = _unit(overlap * pair - coarse)
    own = _own_energy(_fine_detail(fixed), common)
    found = _own_energy(details[0] - details[1], common) / (own + _LEAST_ENERGY)
    # One road or shore may match another in detail, but hardly in its shading as well.
    areas = overlap.sum(axis=(1, 2), keepdims=True, dtype=np.float32)
    means = coarse.sum(axis=(2, 3), keepdims=True) / areas.clip(1)
    shading = np.square(coarse[0] - coarse[1] - overlap * (means[0] - means[1])).sum(axis=(1, 2))
    contrast = np.square(overlap * (pair - means)).sum(axis=(2, 3)).mean(axis=0)
    found += _SHADING_WEIGHT * shading / contrast.clip(1e-20)
    is_judged = (areas.ravel() > _LEAST_OVERLAP * SIDE**2) & (np.ptp(fixed, axis=(1, 2)) > 0)
    return np.where(is_judged, found.clip(None, _UNRELATED), _UNRELATED)
