"""The objective is the loss that the settings of `metric` choose, with its diagnostics."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ssl_trainers.losses import metric, mining
from ssl_trainers.losses.distances import Pairs, distances
from ssl_trainers.losses.mining import Terms
from ssl_trainers.trainers.metric.config import PAIRWISE, LossName, MetricConfig
from ssl_trainers.utils.deferred import Tensor, ops

_APART_TAG = "distance/negative"
_STUCK_WITHIN = 0.015  # of ln 2
_CLOSE, _COLLAPSED = 0.25, 0.01  # distances between identities


class BatchLoss(NamedTuple):
    loss: Tensor
    by_row: Tensor  # the mean of each row's terms
    scalars: dict[str, Tensor]
    histograms: dict[str, Tensor]


class Objective:
    """The objective takes batches in which each identity's K rows are adjacent."""

    def __init__(self, config: MetricConfig, identities: int, rows: int) -> None:
        self._config = config
        # With fewer identities than P, each comes up several times.
        self._most_alike = config.k * math.ceil(rows / config.k / identities)
        self.precision_tag = f"batch_prec_at_{config.k - 1}"

    def __call__(self, emb: Tensor, identities: Tensor, noise: Tensor, step: Tensor) -> BatchLoss:
        """Score `emb` [N, D] after `step` steps. `noise` [N, N] is uniform in (0, 1)."""
        config = self._config
        first, *later = (self._batch_loss(loss, emb, identities, noise) for loss in config.losses)
        if not later:
            return first

        def current(before: Tensor, after: Tensor) -> Tensor:
            return ops.where(step < config.switch_at, before, after)

        (second,) = later
        scalars = first.scalars | second.scalars
        scalars["active_count"] = current(*(j.scalars["active_count"] for j in (first, second)))
        terms = current(first.by_row, second.by_row)
        histograms = first.histograms | {"loss_terms": terms}
        return BatchLoss(current(first.loss, second.loss), terms, scalars, histograms)

    def terms(self, loss: LossName, emb: Tensor, pairs: Pairs, ids: Tensor, noise: Tensor) -> Terms:
        if loss in PAIRWISE:
            return metric.npairs_loss(emb, ids, angular=loss == "angular_loss")
        margin, tau = self._config.margin, self._config.temperature
        assert margin is not None
        if loss == "lifted_loss":
            return metric.lifted_loss(pairs, float(margin))
        if loss == "contrastive_loss":
            return metric.contrastive_loss(pairs, float(margin))
        miners: dict[LossName, Callable[[Pairs], Terms]] = {
            "batch_hard": mining.hardest,
            "hard_triplet": mining.hardest,
            "batch_all": mining.every_triplet,
            "weighted_triplet": lambda pairs: mining.weighted(pairs, tau),
            "batch_sample": lambda pairs: mining.sampled(pairs, tau, noise),
            "batch_soft": lambda pairs: mining.sampled(pairs, tau, noise),
            "semi_hard_triplet": mining.semi_hard,
            "random_semi_hard": lambda pairs: mining.random_semi_hard(pairs, float(margin), noise),
        }
        return metric.triplet_loss(miners[loss](pairs), margin)

    def warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        loss, apart = means.get("losses/metric", math.inf), means.get(_APART_TAG, math.inf)
        is_stuck = self._config.margin == "soft" and abs(loss - math.log(2)) < _STUCK_WITHIN
        if apart >= (_CLOSE if is_stuck else _COLLAPSED):
            return {}
        sign = "the soft loss sticks at ln 2" if is_stuck else f"the loss is {loss:.3g}"
        return {
            "collapse": f"The embedding has collapsed: {sign}, and identities lie {apart:.2g} "
            "apart. Hard mining can pass through this. If it stays, lower --learning-rate, start "
            "from --init, or begin with --loss batch_all and --later-loss batch_hard."
        }

    def _batch_loss(
        self, loss: LossName, emb: Tensor, identities: Tensor, noise: Tensor
    ) -> BatchLoss:
        config = self._config
        assert config.metric
        epsilon = metric.CONTRASTIVE_EPSILON if loss == "contrastive_loss" else 1e-12
        pairs = Pairs.of(distances(emb, config.metric, epsilon), identities, self._most_alike)
        terms = self.terms(loss, emb, pairs, identities, noise)
        counted = terms.active() if config.only_active else terms
        scalars = {
            "active_count": _count(terms.active().valid),
            "batch_top1": pairs.precision_at(1),
            self.precision_tag: pairs.precision_at(config.k - 1),
            "distance/positive": Terms(pairs.d, pairs.positive).mean(),
            _APART_TAG: Terms(pairs.d, pairs.negative).mean(),
        }
        if loss == "random_semi_hard":
            scalars["pair_rate"] = _count(terms.valid) / _count(pairs.same)
        d_ap, real = pairs.listed(pairs.positive)
        is_dense = terms.values.ndim == 3 or terms.values.shape[1] == 1
        shown = ops.where(terms.valid, terms.values, np.nan) if is_dense else terms.by_row()
        histograms = {  # They leave out what is not a number.
            "loss_terms": shown,
            "distances/all": pairs.d,
            "distances/positive": ops.where(real, d_ap, np.nan),
            "distances/negative": ops.where(pairs.negative, pairs.d, np.nan),
        }
        return BatchLoss(counted.mean(), counted.by_row(), scalars, histograms)


def _count(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "float32"))
