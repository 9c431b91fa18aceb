"""kNN and linear probes on features that are computed once."""

import numpy as np

from ssl_trainers.console import log
from ssl_trainers.core.inference import Inference
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation import classifiers
from ssl_trainers.evaluation.protocol import Attempt, Protocol
from ssl_trainers.preprocess.views import fixed_views


def probe_frozen(
    extract: Inference, weights: Arrays, training: ImageSet, test: ImageSet, protocol: Protocol
) -> Attempt:
    fit, settings = classifiers.fitter(protocol.mode)
    settings = [protocol.neighbours] if protocol.neighbours else settings
    setting_name = "neighbours" if protocol.mode == "knn" else "penalty"

    views = fixed_views(training.size, protocol.test_crop, protocol.ten_crop)
    features = extract(weights, training, views[0])
    fitted = {}
    for layer in protocol.layers:
        log.info(
            f"  fitting {layer}: {len(training):,} labels, {features[layer].shape[1]} values each"
        )
        fitted[layer] = classifiers.fit_tuned(
            fit, settings, features.pop(layer), training.labels, protocol.seed
        )
    sums = {layer: np.zeros((len(test), len(test.classes))) for layer in fitted}
    for view in views:
        for layer, values in extract(weights, test, view).items():
            sums[layer] += fitted[layer].predict(values)
    # Reversed, so that a tie goes to the deepest layer.
    best = max(reversed(fitted), key=lambda layer: fitted[layer].held_out_accuracy or 0)
    predictions = {layer: total.argmax(axis=1) for layer, total in sums.items()}
    return Attempt(predictions, best, {setting_name: fitted[best].setting})
