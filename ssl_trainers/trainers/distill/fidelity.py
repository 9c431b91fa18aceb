"""This evaluator compares a student with its teacher, on images that it was not trained on."""

from typing import Any

import numpy as np

from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.training.monitors import Observation
from ssl_trainers.evaluators.base import Evaluator, Training
from ssl_trainers.evaluators.classification import predict_all
from ssl_trainers.trainers.distill.taught import (
    TEACHER_ANSWERS,
    TEACHER_FEATURES,
    TEACHER_LAYER,
    held_out_count,
)


class Fidelity(Evaluator):
    """It needs no labels, as the teacher's outputs take their place."""

    def prepare(self, training: Training) -> None:
        assert training.examples
        self._held_out = training.examples.subset(np.arange(held_out_count(len(training.examples))))

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        return Observation({f"fidelity/{name}": v for name, v in self._figures(run).items()})

    def finish(self, run: LoadedRun) -> dict[str, Any]:
        figures = self._figures(run)
        return {"fidelity": figures | {"images": len(self._held_out)}} if figures else {}

    def _figures(self, run: LoadedRun) -> dict[str, float]:
        if not (images := self._held_out):
            return {}
        taught = images.annotations_at(np.arange(len(images)))
        features = taught[TEACHER_FEATURES]
        error = np.square(run.features(images, TEACHER_LAYER) - features).mean(axis=0).sum()
        figures = {"explained_variance": float(1 - error / max(features.var(axis=0).sum(), 1e-30))}
        if TEACHER_ANSWERS not in taught:
            return figures
        ours, theirs = predict_all(run, images), taught[TEACHER_ANSWERS]
        if run.trainer.task.has_classes:
            return figures | {"agreement": float(np.mean(ours.argmax(1) == theirs.argmax(1)))}
        return figures | {"mean_difference": float(np.abs(ours - theirs).mean())}
