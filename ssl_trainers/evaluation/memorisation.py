"""How far a classifier has learned its training labels, right or wrong."""

import numpy as np

from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.training.monitors import Moment, Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.noise import true_labels
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.base import Engine
from ssl_trainers.trainers.supervised.supervised import Supervised

_EXAMPLES = 512


class MemorisationMonitor(Monitor):
    """On a fixed sample of the training images, not augmented."""

    time_share = 0.02

    def __init__(self, engine: Engine, trainer: Supervised, training: ImageSet) -> None:
        self._engine, self._trainer = engine, trainer
        self._images = random_subset(training, _EXAMPLES)
        self._inference: Inference | None = None

    def observe(self, moment: Moment) -> Observation:
        self._inference = self._inference or Inference(
            self._engine, moment.networks, lambda batch: {"p": self._trainer.probabilities(batch)}
        )
        predicted = self._inference(moment.weights, self._images, quiet=True)["p"].argmax(axis=1)
        given, truth = self._images.labels, true_labels(self._images)
        hits = {"accuracy/given_labels": predicted == given}
        if truth is not None:
            hits["accuracy/true_labels"] = predicted == truth
            hits["accuracy/memorised"] = (predicted == given)[given != truth]
        return Observation({tag: float(np.mean(v)) for tag, v in hits.items() if len(v)})
