"""A method's own figures on held-out images."""

from typing import Any

import numpy as np

from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.training.monitors import Moment, Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluation.identities import identity_figures
from ssl_trainers.preprocess.views import USUAL_CROP, fixed_views
from ssl_trainers.trainers.metric.metric import EMB, Metric
from ssl_trainers.trainers.runs.stored import LoadedRun, StoredRun
from ssl_trainers.trainers.supervised.linear_probe import LinearProbe
from ssl_trainers.trainers.supervised.supervised import Supervised
from ssl_trainers.trainers.supervised.wsci import WSCI
from ssl_trainers.utils.errors import UserError

_MONITORED = {"images": 256, "people": 128, "videos": 32}


def measure(run: LoadedRun, images: ImageSet, batch_size: int | None = None) -> dict[str, float]:
    trainer = run.networks.trainer
    measured = Inference(run.engine, run.networks, trainer.measure, batch_size)(run.weights, images)
    if isinstance(trainer, Metric):
        return identity_figures(run.engine, trainer, images, measured[EMB], run.step - 1)
    return trainer.overall_figures(measured)


def require_ten_crop(run: StoredRun) -> None:
    if not isinstance(run.trainer, Supervised | LinearProbe):
        raise UserError(f"--ten-crop is for classifiers of images, not for {run.record.method}.")


def class_probabilities(
    run: LoadedRun, images: ImageSet, ten_crop: bool = False, batch_size: int | None = None
) -> Arrays:
    """[N, classes] from each of a classifier's heads, averaged over the test crops."""
    trainer: Any = run.networks.trainer
    classify = Inference(run.engine, run.networks, trainer.classify, batch_size)
    if isinstance(images, VideoSet) or isinstance(trainer, WSCI):  # these crop by themselves
        return classify(run.weights, images)
    crop = trainer.config.test_crop
    views = fixed_views(images.size, USUAL_CROP if ten_crop and crop == 1 else crop, ten_crop)
    results = [classify(run.weights, images, view) for view in views]
    return {head: np.mean([result[head] for result in results], axis=0) for head in results[0]}


class ValidationMonitor(Monitor):
    """Logs the method's figures for a fixed few of the validation images."""

    time_share = 0.02

    def __init__(self, engine: Engine, images: ImageSet) -> None:
        self._engine = engine
        self._images = random_subset(images.each_tile(), _MONITORED[images.noun])
        self._inference: Inference | None = None

    def observe(self, moment: Moment) -> Observation:
        networks, weights = moment.networks, moment.weights
        if self._inference is None:
            self._inference = Inference(self._engine, networks, networks.trainer.measure)
        figures = networks.trainer.overall_figures(
            self._inference(weights, self._images, quiet=True)
        )
        return Observation({f"validation/{name}": value for name, value in figures.items()})
