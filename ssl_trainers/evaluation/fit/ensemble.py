"""`fit` keeps a weighted sum of candidate heads, and cross-validates the weighing too.

A few labels can hardly choose between many candidates, so none is chosen. All start alike, and
each gains weight by how well it predicts held-out labels, the more so as these grow in number.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from ssl_trainers.evaluation.fit.joining import JoinedFeatures, Mix
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.linear import Linear
from ssl_trainers.utils.console import with_progress

_EVIDENCE = 2.0  # times the held-out log-likelihood over √n is a candidate's log-weight


class Variant(NamedTuple):
    uses_pool: bool
    setting: float  # Each kind of ensemble has its own.


class Candidate(NamedTuple):
    shares: Mapping[str, float]  # of the groups of features in its mix
    variant: Variant


class Blend(NamedTuple):
    weights: np.ndarray  # [candidates]; they add up to one
    calibration: Linear  # from the weighted sum of the scores to the predictions
    learned: Mapping[str, Any]  # what the task needs to decode these

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Combine the candidates' scores [candidates, n, outputs]."""
        return self.calibration(np.tensordot(self.weights, scores, 1))


class Ensemble(ABC):
    """The first `len(targets)` rows of `features` are labelled, and the rest form the pool.

    `fold_of` gives each label's fold, or -1 if it is never held out. Every candidate is fitted to
    all the labels, to those outside each fold, and to those outside each pair of folds.
    """

    variants: ClassVar[Sequence[Variant]]

    def __init__(
        self,
        task: Task,
        features: JoinedFeatures,
        candidates: Sequence[Candidate],
        targets: np.ndarray,
        fold_of: np.ndarray,
    ) -> None:
        self.task, self.features, self.candidates = task, features, candidates
        self.targets, self._fold_of = targets, fold_of
        self._folds = folds = np.unique(fold_of[fold_of >= 0]).tolist()
        sizes = (0, 1, 2) if len(folds) > 2 else (0, 1)
        omissions = [omitted for size in sizes for omitted in combinations(folds, size)]
        scores, kernels, biases = defaultdict(list), [], []
        by_mix = [list(same) for _, same in groupby(candidates, lambda one: one.shares)]
        for same in with_progress(by_mix, "Learning from the labels", len(by_mix)):
            mix = features.mix(same[0].shares)
            for omitted in omissions:
                support = np.flatnonzero(~np.isin(fold_of, omitted))
                for kernel, bias in self._heads(mix, support, [one.variant for one in same]):
                    scores[omitted].append(mix.x[: len(targets)] @ kernel + bias)
                    kernels += [] if omitted else [mix.basis @ kernel]
                    biases += [] if omitted else [bias]
        self._scores = {omitted: np.array(each) for omitted, each in scores.items()}
        self._kernels, self._biases = np.array(kernels), np.array(biases)

    @abstractmethod
    def _heads(
        self, mix: Mix, support: np.ndarray, variants: Sequence[Variant]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Fit a kernel [d, outputs] and a bias for each variant, to the labels at `support`."""

    @abstractmethod
    def _log_likelihood(self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray) -> float:
        """Rate the `scores` of the held-out labels at `rows`. Only `known` labels may be used."""

    @abstractmethod
    def _calibrated(
        self, scores: np.ndarray, rows: np.ndarray, known: np.ndarray
    ) -> tuple[Linear, Mapping[str, Any]]:
        """Return the last two fields of a `Blend`."""

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return [candidates, n, outputs] for joined vectors [n, D]."""
        return (vectors - self.features.centre) @ self._kernels + self._biases[:, None]

    def head(self, blend: Blend) -> Linear:
        """A sum of linear heads is one linear head. It takes joined vectors."""
        kernel, bias = (np.tensordot(blend.weights, x, 1) for x in (self._kernels, self._biases))
        last, bias = blend.calibration, bias - self.features.centre @ kernel
        return Linear(kernel @ last.kernel, bias @ last.kernel + last.bias, last.activation)

    def blend(self, allowed: np.ndarray | bool = True, without: int | None = None) -> Blend:
        """Weigh the `allowed` candidates, with no use of any label in the fold `without`."""
        hidden = () if without is None else (without,)
        known = np.flatnonzero(~np.isin(self._fold_of, hidden))
        scores, rows = self._scores[()][:, :0], known[:0]
        for fold in self._folds:
            if fold != without and (omitted := tuple(sorted((fold, *hidden)))) in self._scores:
                held_out = np.flatnonzero(self._fold_of == fold)
                scores = np.concatenate([scores, self._scores[omitted][:, held_out]], axis=1)
                rows = np.concatenate([rows, held_out])
        evidence = np.array([self._log_likelihood(own, rows, known) for own in scores])
        weights = softmax(np.where(allowed, _EVIDENCE * evidence / np.sqrt(len(rows) + 1), -np.inf))
        return Blend(weights, *self._calibrated(np.tensordot(weights, scores, 1), rows, known))

    def held_out(self, allowed: np.ndarray | bool = True) -> list[tuple[np.ndarray, Blend]]:
        """Return each fold's predictions, and their blend, which never saw a label of that fold."""
        blends = {fold: self.blend(allowed, fold) for fold in self._folds}
        return [
            (blend.predictions(self._scores[fold,][:, self._fold_of == fold]), blend)
            for fold, blend in blends.items()
        ]
