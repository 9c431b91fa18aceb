"""This evaluator gives the loss of `metric` on held-out identities, and how well it ranks."""

from collections.abc import Callable

import numpy as np

from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.training.monitors import Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.datasets.sampling.identities import PKSampler
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.feature_space import scatter
from ssl_trainers.metrics.ranking import cluster_agreement, leave_one_out
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.metric.objective import Objective

EMB = "emb"
_SHOWN_BATCHES = 10


class Retrieval(Evaluator):
    """During training, it embeds and ranks only the images of its batches."""

    time_share = 0.04

    def __init__(self, config: MetricConfig) -> None:
        self._config = config

    def evaluate(self, run: LoadedRun, images: ImageSet) -> dict[str, float]:
        emb, batches = run.apply(run.trainer.measure, images)[EMB], self._batches(images)
        figures = self._losses(run, emb[batches], images.labels, batches)
        return figures | self._ranking(emb, images.labels, with_clusters=True)

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        if not (validation := self.training.validation):
            return Observation()
        batches = self._batches(validation)
        images = validation.subset(used := np.unique(batches))
        emb = run.apply(run.trainer.measure, images)[EMB]
        if not np.isfinite(emb).all():  # The loop reports what diverged.
            return Observation()
        figures = self._losses(run, emb[np.searchsorted(used, batches)], validation.labels, batches)
        figures |= self._ranking(emb, images.labels, with_clusters=False)
        shown = np.flatnonzero(np.isin(used, batches[:_SHOWN_BATCHES]))
        is_worth_it = run.step > 1 or emb.shape[1] <= 2  # t-SNE takes seconds.
        pictures = {"emb": scatter(emb[shown], images.subset(shown))} if is_worth_it else {}
        return Observation({f"validation/{k}": v for k, v in figures.items()}, pictures)

    def _batches(self, images: ImageSet) -> np.ndarray:
        """Return the positions [batches, P·K], which are the same at every validation."""
        config = self._config
        p = min(config.rows // config.k, len(np.unique(images.labels)))
        p += p % 2 if "contrastive_loss" in config.losses else 0
        sampler = PKSampler(images.labels, p, config.k, seed=0)
        return np.stack([sampler(draw) for draw in range(config.validation_batches)])

    def _losses(
        self, run: LoadedRun, emb: np.ndarray, identities: np.ndarray, batches: np.ndarray
    ) -> dict[str, float]:
        """Average the objective's figures over the batches. `emb` is [batches, P·K, D]."""
        rows, random = batches.shape[1], generator(0, Purpose.EVALUATION, 2)
        objective = run.compiled(_compiled_objective, len(np.unique(identities)), rows)
        step, results = np.array(run.step - 1, "float32"), []  # It decides between two losses.
        for own, labels in zip(emb, identities[batches], strict=True):
            noise = random.uniform(1e-6, 1 - 1e-6, (rows, rows)).astype(np.float32)
            results.append(
                objective({EMB: own, "identities": labels, "noise": noise, "step": step})
            )
        return {name: float(np.mean([result[name] for result in results])) for name in results[0]}

    def _ranking(
        self, emb: np.ndarray, identities: np.ndarray, with_clusters: bool
    ) -> dict[str, float]:
        metric = self._config.metric
        assert metric
        ranking = leave_one_out(emb, identities, metric)
        if not ranking.matched.any():
            return {}
        scores = ranking.scores()
        recalls = {f"recall_at_{k}": value for k, value in scores["recall_at"].items()}
        clusters = {"nmi": cluster_agreement(emb, identities, metric)} if with_clusters else {}
        return {"mAP": scores["mAP"], **recalls, **clusters}


def _compiled_objective(
    engine: Engine, networks: Networks, identities: int, rows: int
) -> Callable[[Arrays], Arrays]:
    objective = Objective(networks.trainer.config, identities, rows)

    def figures(_: Tensors, inputs: Tensors) -> Tensors:
        found = objective(inputs[EMB], inputs["identities"], inputs["noise"], inputs["step"])
        kept = {tag: found.scalars[tag] for tag in ("batch_top1", objective.precision_tag)}
        return {"loss": found.loss, **kept}

    return engine.inference(figures)({})
