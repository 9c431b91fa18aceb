"""`fit` keeps a weighted sum of candidate heads, and cross-validates the weighing too.

A few labels can hardly choose between many candidates, so none is chosen. All start alike, and
each gains weight by how well it predicts held-out labels, the more so as these grow in number.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from ssl_trainers.evaluation.fit.heads import propagated_head, ridge_head
from ssl_trainers.evaluation.fit.joining import JoinedFeatures
from ssl_trainers.utils.console import with_progress

_EVIDENCE = 2.0  # times the held-out log-likelihood over √n is a candidate's log-weight
_SHARPNESSES = np.geomspace(0.25, 16, 25)  # inverse temperatures, for scores of deviation 1
_USUAL_SHARPNESS, _SHARPNESS_SPREAD = 2.5, 0.5  # This log-normal prior keeps few labels modest.


class Candidate(NamedTuple):
    shares: Mapping[str, float]  # of the groups of features in its mix
    evenness: float | None  # of its propagation; None if it learns from the labels alone


class Blend(NamedTuple):
    weights: np.ndarray  # [candidates]; they add up to one
    sharpness: float
    log_shares: np.ndarray  # [classes], among the labels

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Combine the candidates' scores [candidates, n, classes]."""
        return self.sharpness * np.tensordot(self.weights, scores, 1) + self.log_shares


class Ensemble:
    """The first `len(labels)` rows of `features` are labelled, and the rest form the pool.

    `fold_of` gives each label's fold, or -1 if it is never held out. Every candidate is fitted to
    all the labels, to those outside each fold, and to those outside each pair of folds.
    """

    def __init__(
        self,
        features: JoinedFeatures,
        candidates: Sequence[Candidate],
        labels: np.ndarray,
        fold_of: np.ndarray,
    ) -> None:
        self.features, self.candidates = features, candidates
        self._labels, self._fold_of = labels, fold_of
        self._folds = folds = np.unique(fold_of[fold_of >= 0]).tolist()
        sizes = (0, 1, 2) if len(folds) > 2 else (0, 1)
        omissions = [omitted for size in sizes for omitted in combinations(folds, size)]
        one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        scores, heads = defaultdict(list), []
        by_mix = [list(same) for _, same in groupby(candidates, lambda one: one.shares)]
        for same in with_progress(by_mix, "Learning from the labels", len(by_mix)):
            mix = features.mix(same[0].shares)
            for omitted in omissions:
                support = np.flatnonzero(~np.isin(fold_of, omitted))
                ridge = ridge_head(mix, support, one_hot[support])
                for _, evenness in same:
                    head = ridge
                    if evenness is not None:
                        head = propagated_head(mix, support, one_hot[support], ridge, evenness)
                    scores[omitted].append(mix.x[: len(labels)] @ head)
                    heads += [] if omitted else [mix.basis @ head]
        self._scores = {omitted: np.array(each) for omitted, each in scores.items()}
        self.heads = np.array(heads)  # [candidates, D, classes], on centred joined vectors

    def blend(self, allowed: np.ndarray | bool = True, without: int | None = None) -> Blend:
        """Weigh the `allowed` candidates, with no use of any label in the fold `without`."""
        hidden = () if without is None else (without,)
        counts = np.bincount(
            self._labels[~np.isin(self._fold_of, hidden)], minlength=self.heads.shape[2]
        )
        log_shares = np.log((counts + 1) / (counts + 1).sum())
        scores, labels = self._scores[()][:, :0], self._labels[:0]
        for fold in self._folds:
            if fold != without and (omitted := tuple(sorted((fold, *hidden)))) in self._scores:
                held_out = self._fold_of == fold
                scores = np.concatenate([scores, self._scores[omitted][:, held_out]], axis=1)
                labels = np.concatenate([labels, self._labels[held_out]])
        evidence = np.array([_calibrate(own, labels, log_shares)[1] for own in scores])
        log_weights = _EVIDENCE * evidence / np.sqrt(len(labels) + 1)
        weights = softmax(np.where(allowed, log_weights, -np.inf))
        sharpness, _ = _calibrate(np.tensordot(weights, scores, 1), labels, log_shares)
        return Blend(weights, sharpness, log_shares)

    def held_out_probabilities(self, allowed: np.ndarray | bool = True) -> np.ndarray:
        """Return [n, classes], each row from a blend that never saw its label, or else NaN."""
        probabilities = np.full(self._scores[()].shape[1:], np.nan)
        for fold in self._folds:
            held_out = self._fold_of == fold
            logits = self.blend(allowed, fold).logits(self._scores[fold,][:, held_out])
            probabilities[held_out] = softmax(logits, axis=1)
        return probabilities


def _calibrate(
    scores: np.ndarray, labels: np.ndarray, log_shares: np.ndarray
) -> tuple[float, float]:
    """Return the likeliest factor for held-out `scores`, and the log-likelihood that it gives."""
    log_p = log_softmax(_SHARPNESSES[:, None, None] * scores + log_shares, axis=2)
    fits = log_p[:, np.arange(len(labels)), labels].sum(axis=1)
    fits -= np.square(np.log(_SHARPNESSES / _USUAL_SHARPNESS) / _SHARPNESS_SPREAD) / 2
    return float(_SHARPNESSES[fits.argmax()]), float(fits.max())
