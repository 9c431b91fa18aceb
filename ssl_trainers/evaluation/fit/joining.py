"""Features of several layers and encoders, joined into one vector space. No label is used here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ssl_trainers.engines.base import Arrays
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.utils.cores import one_thread

_VARIANCE_FLOOR = 0.01  # of a block's mean variance; it keeps dead features from being blown up
_GROUP_COMPONENTS, _GRAPH_COMPONENTS = 256, 128
_NEIGHBOURS, _SIMILARITY_POWER = 10, 3


class JoinedFeatures:
    """Each block [N, d] is standardised and scaled to unit rows. `groups` lists blocks by name."""

    def __init__(self, blocks: Arrays, groups: Mapping[str, Sequence[str]]) -> None:
        self.means = {name: values.mean(axis=0) for name, values in blocks.items()}
        variances = {name: values.var(axis=0) for name, values in blocks.items()}
        self.scales = {
            name: (variance + _VARIANCE_FLOOR * variance.mean() + np.float32(1e-12)) ** -0.5
            for name, variance in variances.items()
        }
        self.vectors = self.join(blocks)  # [N, D]
        # These have a length of about one per block, and more for an unusual image.
        self.points = np.concatenate([x / x.shape[1] ** 0.5 for x in self._standardised(blocks)], 1)
        self.centre = self.vectors.mean(axis=0)
        owners = np.repeat(list(blocks), [values.shape[1] for values in blocks.values()])
        self._columns = {group: np.isin(owners, members) for group, members in groups.items()}
        self._sizes = {group: len(members) for group, members in groups.items()}
        self._bases = {}  # by group, [D, components]
        for group, columns in self._columns.items():
            axes = _principal_axes((self.vectors - self.centre)[:, columns], _GROUP_COMPONENTS)[1]
            self._bases[group] = np.zeros((len(owners), axes.shape[1]), np.float32)
            self._bases[group][columns] = axes / np.sqrt(self._sizes[group])
        centred = self.vectors - self.centre
        self._projected = {group: centred @ basis for group, basis in self._bases.items()}

    def join(self, blocks: Arrays) -> np.ndarray:
        return np.concatenate([unit_rows(x) for x in self._standardised(blocks)], axis=1)

    def _standardised(self, blocks: Arrays) -> list[np.ndarray]:
        return [(blocks[name] - mean) * self.scales[name] for name, mean in self.means.items()]

    def variance_shares(self, shares: Mapping[str, float]) -> np.ndarray:
        """Return [D], the weight that a mix gives to the square of each joined feature."""
        weights = [share * self._columns[g] / self._sizes[g] for g, share in shares.items()]
        return np.sum(weights, axis=0) / sum(shares.values())

    def mix(self, shares: Mapping[str, float]) -> "Mix":
        """Give each group its share of the variance."""
        gains = {group: (share / sum(shares.values())) ** 0.5 for group, share in shares.items()}
        x, basis = (
            np.concatenate([gain * parts[group] for group, gain in gains.items()], axis=1)
            for parts in (self._projected, self._bases)
        )
        energies, axes = _principal_axes(x, len(x))
        return Mix(x @ axes, energies, basis @ axes)


@dataclass
class Mix:
    """The images' coordinates on the principal axes of some groups of features."""

    x: np.ndarray  # [N, d]
    energies: np.ndarray  # [d], the sums of squares of the columns of x
    basis: np.ndarray  # [D, d]; it takes centred joined vectors to x

    @cached_property
    def graph(self) -> sparse.csr_array:
        """Link each image to its nearest, and normalise by degree (Iscen et al., CVPR 2019)."""
        kept = slice(_GRAPH_COMPONENTS)
        points = unit_rows(self.x[:, kept] / self.energies[kept] ** 0.25)  # half whitened
        similarity, k = points @ points.T, min(_NEIGHBOURS, len(points) - 1)
        np.fill_diagonal(similarity, -1)
        nearest = np.argpartition(similarity, -k, axis=1)[:, -k:]
        weights = np.take_along_axis(similarity, nearest, axis=1).clip(0) ** _SIMILARITY_POWER
        starts = np.arange(0, nearest.size + 1, k)
        links = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), similarity.shape)
        links = links + links.T
        by_degree = sparse.diags_array((links.sum(axis=1) + np.float32(1e-9)) ** -0.5)
        return (by_degree @ links @ by_degree).tocsr()


def _principal_axes(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of xᵀx, and their eigenvectors as columns."""
    gram = x.T @ x
    with one_thread():
        energies, axes = linalg.eigh(gram, driver="evd")
    kept = slice(None, -min(most, *x.shape) - 1, -1)
    return energies[kept].clip(1e-8), np.ascontiguousarray(axes[:, kept])
