"""This evaluator measures classifiers, and the networks that other tasks train."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluators.base import Evaluator, Request
from ssl_trainers.evaluators.probes.splits import scores_on, warn_of_untested
from ssl_trainers.evaluators.protocols import ClassifiesCrops, ClassifiesFeatures
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import USUAL_CROP, View, fixed_views
from ssl_trainers.tasks.base import Tested
from ssl_trainers.tasks.registry import task_of
from ssl_trainers.utils.deferred import ops
from ssl_trainers.utils.files import write_json

_FILES_AT_ONCE = 256


class Classification(Evaluator):
    """This evaluator measures the task's metrics. `evaluate` adds intervals and a plot."""

    def evaluate(self, run: LoadedRun, images: ImageSet) -> dict[str, float]:
        task = task_of(run.trainer)
        predictions = task.test(partial(predict_all, run), images, run.trainer.data)
        return dict(task.metrics(task.targets(images), predictions))

    def report(self, run: LoadedRun, images: ImageSet, request: Request) -> dict[str, Any]:
        task, group_by = task_of(run.trainer), getattr(run.trainer.config, "group_by", None)
        model = partial(predict_all, run, ten_crop=request.ten_crop)
        scores = scores_on(images, task.test(model, images, run.trainer.data), group_by, task)
        results = task.summary(scores, tested := images.info())
        warn_of_untested([images])
        # With these keys the file is known as evaluate's own, so a failing plot loses nothing.
        saved = results | {"test_images": len(images), "checkpoint_step": run.step}
        write_json(request.out / "results.json", saved)
        title = task.metric if task.has_classes else "predicted"
        task.plot(request.out / task.plot_name, {title: Tested(scores, [(images, model)])}, tested)
        return results


def predict_all(run: LoadedRun, images: ImageSet, ten_crop: bool = False) -> np.ndarray:
    """Return the predictions [N, outputs] of the last head. For classes they are probabilities."""
    return list(predict_by_head(run, images, ten_crop).values())[-1]


def predict_by_head(run: LoadedRun, images: ImageSet, ten_crop: bool = False) -> Arrays:
    """Return the predictions [N, outputs] of each head, averaged over the test crops."""
    views: Sequence[View | None] = [None]
    if takes_crops := isinstance(run.trainer, ClassifiesCrops):
        crop = run.trainer.config.test_crop  # type: ignore[attr-defined]
        views = fixed_views(images.size, USUAL_CROP if ten_crop and crop == 1 else crop, ten_crop)
    if images.is_excerpted and isinstance(run.trainer, ClassifiesFeatures):
        results = [_on_mean_features(run, images, view) for view in views]
    elif takes_crops:
        results = [run.apply(run.trainer.classify_crops, images, view) for view in views]
    else:
        infer = run.compiled(_on_whole_examples, run.batch_size)
        return infer(run.weights, images, quiet=run.quiet)
    return {head: np.mean([result[head] for result in results], axis=0) for head in results[0]}


def _on_mean_features(run: LoadedRun, images: ImageSet, view: View | None) -> Arrays:
    layer, pool = run.trainer.probed
    features = run.encoder([layer], pool)(run.engine, images, view, run.quiet)[layer]
    chunks = np.split(features, range(_FILES_AT_ONCE, len(features), _FILES_AT_ONCE))
    with run.networks.bound_to(run.weights):
        predictions = map(run.trainer.classify_features, map(ops.convert_to_tensor, chunks))
        return {layer: np.concatenate(list(map(ops.convert_to_numpy, predictions)))}


def _on_whole_examples(engine: Engine, networks: Networks, batch_size: int | None) -> Inference:
    trainer: Any = networks.trainer
    return Inference(engine, networks, lambda b: {FEATURES: trainer.probabilities(b)}, batch_size)
