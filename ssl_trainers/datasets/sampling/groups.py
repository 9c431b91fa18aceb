"""This sampler draws groups that have the same labels, in the same order, and different images."""

from functools import lru_cache

import numpy as np

from ssl_trainers.datasets.sampling.draws import (
    Purpose,
    batch_positions,
    generator,
    positions_by_class,
    shuffled,
)


class StratifiedGroups:
    """The sampler maps the number of a batch to its positions.

    The labels are read from shuffled passes over the set. Each class has a queue of its examples,
    shuffled anew when it runs out, from which each group in turn takes one for each label.
    """

    def __init__(self, labels: np.ndarray, groups: int, size: int, seed: int) -> None:
        self._labels, self._groups, self._size, self._seed = labels, groups, size, seed
        self._members = positions_by_class(labels)
        self._queue = lru_cache(2 * len(self._members))(self._queue_of)
        self._places = lru_cache(2)(self._places_in)

    def __call__(self, draw: int) -> np.ndarray:
        count = len(self._labels)
        wanted = self._labels[batch_positions(count, self._size, self._seed, draw)]
        pass_number, offset = divmod(draw * self._size, count)
        positions = np.empty((self._groups, self._size), np.int64)
        for label in np.unique(wanted).tolist():
            columns, members = wanted == label, len(self._members[label])
            earlier = pass_number * members + np.searchsorted(
                self._places(pass_number)[label], offset
            )
            taken = self._groups * earlier + np.arange(self._groups * columns.sum())
            found = [self._queue(label, int(n // members))[n % members] for n in taken]
            positions[:, columns] = np.reshape(found, (self._groups, -1))
        return positions.ravel()

    def _queue_of(self, label: int, round_: int) -> np.ndarray:
        return generator(self._seed, Purpose.QUEUES, label, round_).permutation(
            self._members[label]
        )

    def _places_in(self, pass_number: int) -> list[np.ndarray]:
        """Return, for each class, where its label comes up in that pass."""
        labels = self._labels[shuffled(len(self._labels), self._seed, pass_number)]
        return positions_by_class(labels)
