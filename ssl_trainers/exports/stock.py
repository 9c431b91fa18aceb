"""This module rewrites our networks as one flat model of Keras's own layers and operations."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.convolution import Conv2D, DepthwiseConv2D, GroupedConv
from ssl_trainers.models.layers import BatchNorm, SpectralNorm
from ssl_trainers.models.pooling import MaxPool
from ssl_trainers.models.video_layers import Conv3D, MaxPool3D
from ssl_trainers.utils.deferred import Tensor

_SAME_AS_THEIR_BASE = (
    BatchNorm,
    Conv2D,
    DepthwiseConv2D,
    Conv3D,
    MaxPool,
    MaxPool3D,
)  # outside training
_OF_TRAINING = ("_initializer", "_regularizer", "_constraint")  # they may name a user's code
_KERAS_OWN = keras.Layer.__call__, keras.Operation.symbolic_call


def stock_model(
    function: Callable[[Tensor], Tensor], shape: Sequence[int], names: tuple[str, str]
) -> keras.Model:
    """Trace `function` into a model for any batch size, with `names` for its input and output."""
    inputs = keras.Input(shape, name=names[0])
    with _recording(_add_layer, _add_operation):
        outputs = function(inputs)
    return keras.Model(inputs, keras.layers.Identity(name=names[1], dtype="float32")(outputs))


@contextmanager
def _recording(layers: Callable[..., Any], operations: Callable[..., Any]) -> Iterator[None]:
    """Keras has no hook for this, so the two methods that add nodes to a graph are swapped."""
    earlier = keras.Layer.__call__, keras.Operation.symbolic_call
    keras.Layer.__call__, keras.Operation.symbolic_call = layers, operations
    try:
        yield
    finally:
        keras.Layer.__call__, keras.Operation.symbolic_call = earlier


def _add_operation(operation: Any, *arguments: Any, **options: Any) -> Any:
    arguments, options = keras.tree.map_structure(_constant, (arguments, options))
    fresh = copy.copy(operation)  # one from inside a network has a past, and a name in use
    keras.Operation.__init__(fresh)
    return _KERAS_OWN[1](fresh, *arguments, **options)


def _add_layer(layer: Any, *arguments: Any, **options: Any) -> Any:
    """Add a copy of a layer if Keras has its like, and else the operations that it performs."""
    if isinstance(layer, SpectralNorm):
        weights = [layer.normalised_kernel()[0], layer.layer.bias]
        return _copy(layer.layer, _stock_class(layer.layer), weights, *arguments)
    if isinstance(layer, GroupedConv):
        return _by_group(layer, *arguments)
    if type(layer) in _SAME_AS_THEIR_BASE:
        return _copy(layer, _stock_class(layer), layer.weights, *arguments)
    is_container = isinstance(layer, keras.Model | keras.layers.Lambda)
    if type(layer).__module__.startswith("keras.") and not is_container:
        options.pop("training", None)
        return _copy(layer, type(layer), layer.weights, *arguments, **options)
    return layer.call(*arguments, **options)


def _stock_class(layer: Any) -> Any:
    return type(layer).__base__ if type(layer) in _SAME_AS_THEIR_BASE else type(layer)


def _copy(
    layer: Any,
    kind: Any,
    weights: Sequence[Any],
    *inputs: Any,
    changes: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    config = {k: v for k, v in layer.get_config().items() if not k.endswith(_OF_TRAINING)}
    twin = kind.from_config(config | {"name": None, "dtype": "float32", **(changes or {})})
    with _recording(*_KERAS_OWN):
        outputs = twin(*inputs, **options)
    twin.set_weights([_constant(weight) for weight in weights])
    return outputs


def _by_group(layer: GroupedConv, inputs: Tensor) -> Tensor:
    """On a CPU, Keras would compile a grouped convolution by XLA, which few readers have."""
    changes = {"groups": 1, "filters": layer.filters // layer.groups}
    shares = (np.split(_constant(weight), layer.groups, axis=-1) for weight in layer.weights)
    parts = zip(ops.split(inputs, layer.groups, axis=-1), *shares, strict=True)
    outputs = [_copy(layer, keras.layers.Conv2D, own, x, changes=changes) for x, *own in parts]
    return ops.concatenate(outputs, axis=-1)


def _constant(value: Any) -> Any:
    if isinstance(value, keras.Variable):
        value = value.value
    return ops.convert_to_numpy(value) if ops.is_tensor(value) else value
