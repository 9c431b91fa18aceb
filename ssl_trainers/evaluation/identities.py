"""A run of `metric` on held-out identities: its loss on PK batches, and how well it ranks."""

from collections.abc import Callable

import numpy as np

from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.training.monitors import Moment, Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.datasets.sampling.identities import PKSampler
from ssl_trainers.engines.base import Engine, Tensors
from ssl_trainers.metrics.ranking import cluster_agreement, leave_one_out
from ssl_trainers.trainers.metric.metric import EMB, Metric
from ssl_trainers.trainers.metric.objective import Objective

_SHOWN_BATCHES = 10


class HeldOutBatches:
    """The same PK batches at every validation. Their images are not augmented."""

    def __init__(self, engine: Engine, trainer: Metric, images: ImageSet) -> None:
        config = self._config = trainer.config
        p = min(config.rows // config.k, len(np.unique(images.labels)))
        p += p % 2 if "contrastive_loss" in config.losses else 0
        sampler = PKSampler(images.labels, p, config.k, seed=0)
        self.positions = np.stack([sampler(draw) for draw in range(config.validation_batches)])
        self._labels = images.labels
        objective = Objective(config, len(np.unique(images.labels)), p * config.k)

        def judge(_: Tensors, inputs: Tensors) -> Tensors:
            judged = objective(inputs[EMB], inputs["identities"], inputs["noise"], inputs["step"])
            kept = {tag: judged.scalars[tag] for tag in ("batch_top1", objective.precision_tag)}
            return {"loss": judged.loss, **kept}

        self._judge = engine.inference(judge)({})

    def figures(
        self, embedding_of: Callable[[np.ndarray], np.ndarray], step: int
    ) -> dict[str, float]:
        """At `step`, which decides between two losses."""
        random, results = generator(0, Purpose.EVALUATION, 2), []
        for positions in self.positions:
            noise = random.uniform(1e-6, 1 - 1e-6, (len(positions),) * 2).astype(np.float32)
            inputs = {EMB: embedding_of(positions), "identities": self._labels[positions]}
            results.append(
                self._judge(inputs | {"noise": noise, "step": np.array(step, "float32")})
            )
        return {name: float(np.mean([result[name] for result in results])) for name in results[0]}


def identity_figures(
    engine: Engine, trainer: Metric, images: ImageSet, emb: np.ndarray, step: int
) -> dict[str, float]:
    figures = HeldOutBatches(engine, trainer, images).figures(emb.__getitem__, step)
    return figures | _retrieval(trainer, emb, images.labels, with_clusters=True)


class IdentityMonitor(Monitor):
    """Embeds only the images of its batches, and ranks those among themselves."""

    time_share = 0.04

    def __init__(
        self,
        engine: Engine,
        trainer: Metric,
        images: ImageSet,
        scatter: Callable[[np.ndarray, ImageSet], Montage],
    ) -> None:
        self._engine, self._trainer, self._scatter = engine, trainer, scatter
        self._batches = HeldOutBatches(engine, trainer, images)
        self._used = np.unique(self._batches.positions)
        self._images = images.subset(self._used)
        self._inference: Inference | None = None

    def observe(self, moment: Moment) -> Observation:
        trainer, images = self._trainer, self._images
        if self._inference is None:
            self._inference = Inference(self._engine, moment.networks, trainer.measure)
        emb = self._inference(moment.weights, images, quiet=True)[EMB]
        if not np.isfinite(emb).all():  # the loop reports what diverged
            return Observation()
        figures = self._batches.figures(
            lambda positions: emb[np.searchsorted(self._used, positions)], moment.step - 1
        )
        figures |= _retrieval(trainer, emb, images.labels, with_clusters=False)
        shown = np.flatnonzero(np.isin(self._used, self._batches.positions[:_SHOWN_BATCHES]))
        is_worth_it = moment.step > 1 or emb.shape[1] <= 2  # t-SNE takes seconds
        pictures = {"emb": self._scatter(emb[shown], images.subset(shown))} if is_worth_it else {}
        return Observation({f"validation/{k}": v for k, v in figures.items()}, pictures)


def _retrieval(
    trainer: Metric, emb: np.ndarray, identities: np.ndarray, with_clusters: bool
) -> dict[str, float]:
    metric = trainer.config.metric
    assert metric
    ranking = leave_one_out(emb, identities, metric)
    if not ranking.matched.any():
        return {}
    scores = ranking.scores()
    figures = {
        "mAP": scores["mAP"],
        **{f"recall_at_{k}": v for k, v in scores["recall_at"].items()},
    }
    return figures | ({"nmi": cluster_agreement(emb, identities, metric)} if with_clusters else {})
