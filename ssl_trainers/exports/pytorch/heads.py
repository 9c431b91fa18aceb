"""The libraries' classifiers end in one dense layer, into which a run's head is folded."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ssl_trainers.models.backbones.weight_table import Head, NoCounterpart
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import keras, ops

_ACTIVATIONS = {"softmax": lambda x: softmax(x, axis=1), "sigmoid": expit, "linear": lambda x: x}
_NOT_LINEAR = (
    "its heads are one dense layer on the features, and this one is not. Give --network backbone, "
    "or export what 'transfer --mode linear' keeps"
)


class Classifier(NamedTuple):
    head: Head
    activation: str  # which the user applies to the library's logits

    def predictions(self, features: np.ndarray, last_map: np.ndarray) -> np.ndarray:
        read = features if self.head.reads_features else last_map.mean(axis=(1, 2))
        return _ACTIVATIONS[self.activation](read @ self.head.kernel + self.head.bias)


def classifier_of(
    run: StoredRun, features: np.ndarray, last_map: np.ndarray, predicted: np.ndarray
) -> Classifier:
    """Fold the head of a loaded run, which `predicted` this from these outputs of its backbone."""
    head = _folded(run.trainer, features.shape[1])
    if head.kernel.shape[1:] != predicted.shape[1:]:
        raise NoCounterpart(_NOT_LINEAR)
    if run.task.has_classes:
        return Classifier(head, "softmax")
    # A probe's head gives numbers in their own units, but a trained one leaves that to the task.
    ends = ops.convert_to_tensor(np.indices((2, len(head.bias)), np.float32)[0])
    zero, one = ops.convert_to_numpy(run.task.activation(ends, run.record.data))
    scaled = head._replace(kernel=head.kernel * (one - zero), bias=head.bias * (one - zero) + zero)
    return min(
        (*(Classifier(head, name) for name in _ACTIVATIONS), Classifier(scaled, "linear")),
        key=lambda found: np.abs(found.predictions(features, last_map) - predicted).max(),
    )


def _folded(trainer: Any, features: int) -> Head:
    # An augmented probe has a head for each layer, and predicts by the last.
    usual = getattr(trainer.config, "layer", FEATURES), getattr(trainer, "head", None)
    *_, (layer, network) = getattr(trainer, "heads", dict([usual])).items()
    if layer != FEATURES or not isinstance(network, keras.Sequential):
        raise NoCounterpart(_NOT_LINEAR)
    *before, dense = network.layers
    if not isinstance(dense, keras.layers.Dense) or dense.kernel.shape[0] != features:
        raise NoCounterpart(_NOT_LINEAR)
    kernel = ops.convert_to_numpy(dense.kernel)
    bias = ops.convert_to_numpy(dense.bias) if dense.use_bias else 0 * kernel[0]
    for earlier in reversed(before):
        if hasattr(earlier, "gain_and_bias"):  # a batch norm
            gain, shift = map(ops.convert_to_numpy, earlier.gain_and_bias())
            kernel, bias = gain[:, None] * kernel, bias + shift @ kernel
        elif not isinstance(earlier, keras.layers.GlobalAveragePooling2D | keras.layers.Flatten):
            raise NoCounterpart(_NOT_LINEAR)
    reads_features = len(network.input_shape) == 2 or getattr(trainer, "head_reads_token", False)
    return Head(kernel, bias, reads_features)
