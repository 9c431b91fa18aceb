"""The training examples that a finished run doubts, the most doubtful first."""

import math
from typing import NamedTuple

import numpy as np

from ssl_trainers.core.method.inference import Inference
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.noise import true_labels
from ssl_trainers.losses.noisy_labels import inlier_weights
from ssl_trainers.trainers.runs.stored import LoadedRun
from ssl_trainers.trainers.supervised.supervised import Supervised
from ssl_trainers.trainers.supervised.wsci import WSCI
from ssl_trainers.utils.deferred import ops


class Suspects(NamedTuple):
    kind: str  # it names their files
    images: ImageSet  # in order
    predicted: np.ndarray
    figures: dict[str, np.ndarray]

    def precision(self) -> dict[str, float]:
        """The share of the first tenth whose labels are wrong, where that is known."""
        if (truth := true_labels(self.images)) is None:
            return {}
        is_wrong = truth != self.images.labels
        return {"suspect_precision": float(is_wrong[: math.ceil(len(is_wrong) / 10)].mean())}


def find_suspects(run: LoadedRun, images: ImageSet) -> Suspects:
    trainer = run.networks.trainer
    if isinstance(trainer, WSCI):
        found = Inference(run.engine, run.networks, trainer.examine)(run.weights, images)
        p, ell = found["probabilities"], found["log_likelihood"]
        weights = ops.convert_to_numpy(inlier_weights(ell, ell.max()))
        kind, trust, figures = "outliers", ell, {"weight": weights, "log_likelihood": ell}
    else:
        assert isinstance(trainer, Supervised)
        classify = Inference(run.engine, run.networks, lambda b: {"p": trainer.probabilities(b)})
        p = classify(run.weights, images)["p"]
        trust = p[np.arange(len(p)), images.labels]
        kind, figures = "suspects", {"label_probability": trust, "predicted_probability": p.max(1)}
    order = np.argsort(trust, kind="stable")
    ordered = {name: values[order] for name, values in figures.items()}
    return Suspects(kind, images.subset(order), p.argmax(axis=1)[order], ordered)
