"""The evaluator of classifiers."""

from typing import Any

import numpy as np

from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluators.base import Evaluator, Request
from ssl_trainers.evaluators.plots.confusion import plot_confusion
from ssl_trainers.evaluators.probes.splits import verdicts_on, warn_of_untested
from ssl_trainers.evaluators.protocols import ClassifiesCrops
from ssl_trainers.metrics.classification import classification_scores
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import USUAL_CROP, fixed_views
from ssl_trainers.utils.files import write_json


class Classification(Evaluator):
    """Measures accuracy. The `evaluate` command adds intervals and a confusion plot."""

    def evaluate(self, run: LoadedRun, images: ImageSet) -> dict[str, float]:
        predictions = class_probabilities(run, images).argmax(axis=1)
        return {"accuracy": float(np.mean(predictions == images.labels))}

    def report(self, run: LoadedRun, images: ImageSet, request: Request) -> dict[str, Any]:
        predictions = class_probabilities(run, images, request.ten_crop).argmax(axis=1)
        verdicts = verdicts_on(images, predictions, getattr(run.trainer.config, "group_by", None))
        results = classification_scores(verdicts, images.classes)
        warn_of_untested([images])
        write_json(request.out / "results.json", results)  # A failing plot then loses nothing.
        panels = {"accuracy": (images.labels, predictions)}
        plot_confusion(request.out / "confusion", panels, images.classes)
        return results


def class_probabilities(run: LoadedRun, images: ImageSet, ten_crop: bool = False) -> np.ndarray:
    """Return [N, classes], from the classifier's last head."""
    return list(probabilities_by_head(run, images, ten_crop).values())[-1]


def probabilities_by_head(run: LoadedRun, images: ImageSet, ten_crop: bool = False) -> Arrays:
    """Return [N, classes] from each of a classifier's heads, averaged over the test crops."""
    if not isinstance(run.trainer, ClassifiesCrops):
        return run.compiled(_on_whole_examples, run.batch_size)(
            run.weights, images, quiet=run.quiet
        )
    crop = run.trainer.config.test_crop  # type: ignore[attr-defined]
    views = fixed_views(images.size, USUAL_CROP if ten_crop and crop == 1 else crop, ten_crop)
    results = [run.apply(run.trainer.classify_crops, images, view) for view in views]
    return {head: np.mean([result[head] for result in results], axis=0) for head in results[0]}


def _on_whole_examples(engine: Engine, networks: Networks, batch_size: int | None) -> Inference:
    trainer: Any = networks.trainer
    return Inference(engine, networks, lambda b: {FEATURES: trainer.probabilities(b)}, batch_size)
