"""Metric learning draws batches of P identities with K adjacent images each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.utils.keys import digest

_PASS, _BATCH = 0, 1  # two streams under one purpose


@dataclass(frozen=True, kw_only=True)
class IdentitySet(ImageSet):
    """The set's images may be larger than the network's input, to leave room for crops."""

    input_size: Size
    pools: np.ndarray | None = None  # [identities, H − 1]: those most like each
    annotations_digest: str = ""

    def info(self) -> DataInfo:
        info, (height, width) = super().info(), self.input_size
        pools = None if self.pools is None else self.pools.tolist()
        fingerprint = digest([info.fingerprint, pools, self.annotations_digest])
        return replace(info, height=height, width=width, fingerprint=fingerprint)


class PKSampler:
    """The sampler maps the number of a batch to its P·K positions."""

    def __init__(
        self, labels: np.ndarray, p: int, k: int, seed: int, pools: np.ndarray | None = None
    ) -> None:
        order = np.argsort(labels, kind="stable")
        self._members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        self._p, self._k, self._seed, self._pools = p, k, seed, pools

    def __call__(self, draw: int) -> np.ndarray:
        random = generator(self._seed, Purpose.IDENTITIES, _BATCH, draw)
        if self._pools is None:
            identities = self._in_turn(draw, self._p)
        else:
            (anchor,) = self._in_turn(draw, 1)
            identities = self._around(anchor, self._pools[anchor], random)
        return np.concatenate([self._some_of(self._members[i], random) for i in identities])

    def _in_turn(self, draw: int, count: int) -> np.ndarray:
        """A pass shuffles the identities and drops its remainder; too few are tiled."""
        total = len(self._members)
        pass_number, place = divmod(draw, max(total // count, 1))
        shuffled = generator(self._seed, Purpose.IDENTITIES, _PASS, pass_number).permutation(total)
        return np.resize(shuffled[place * count :], count)

    def _around(self, anchor: int, pool: np.ndarray, random: np.random.Generator) -> np.ndarray:
        hard = np.append(anchor, random.permutation(pool)[: self._p - 1 - round(self._p / 2)])
        others = np.delete(np.arange(len(self._members)), hard)
        return np.append(hard, random.choice(others, self._p - len(hard), replace=False))

    def _some_of(self, members: np.ndarray, random: np.random.Generator) -> np.ndarray:
        listed = np.tile(members, math.ceil(self._k / len(members)))
        return random.choice(listed, self._k, replace=False)


def hard_pools(embeddings: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Return, for each identity, the `size` − 1 others that come nearest to its first image.

    `labels` must use every number from zero up.
    """
    exact = embeddings.astype(np.float64)
    half_squares = np.square(exact).sum(axis=1) / 2
    identities, firsts = np.unique(labels, return_index=True)
    pools = []
    for identity, first in zip(identities, firsts, strict=True):
        nearest = np.full(len(identities), np.inf)  # d²/2, less a constant
        np.minimum.at(nearest, labels, half_squares - exact @ exact[first])
        met = np.argsort(nearest, kind="stable")
        pools.append(met[met != identity][: size - 1])
    return np.array(pools)
