"""This module rewrites our networks as one flat model of Keras's own layers and operations."""

import copy
from collections.abc import Callable, Mapping, Sequence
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


def stock_model(
    function: Callable[..., Tensor], shapes: Mapping[str, Sequence[int]], output: str
) -> keras.Model:
    """Trace `function` into a model for any batch size. `shapes` names each of its inputs."""
    inputs = [keras.Input(shape, name=name) for name, shape in shapes.items()]
    result = keras.layers.Identity(name=output, dtype="float32")(_flattened(function, *inputs))
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], result)


def _flattened(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `function` on symbolic tensors, and then repeat each of its steps in Keras's own."""
    twins = {id(x): x for x in _symbolic((arguments, options))}

    def twin(x: Any) -> Any:
        return twins[id(x)] if isinstance(x, keras.KerasTensor) else _constant(x)

    pending = _symbolic(results := function(*arguments, **options))
    while pending:  # A long chain of layers would exhaust recursion.
        if id(x := pending.pop()) in twins:
            continue
        operation, number, _ = x._keras_history  # Keras has no public way to read a graph.
        node = operation._inbound_nodes[number]
        if unseen := [one for one in node.input_tensors if id(one) not in twins]:
            pending += [x, *unseen]
            continue
        own, named = keras.tree.map_structure(twin, (node.arguments.args, node.arguments.kwargs))
        add = _add_layer if isinstance(operation, keras.Layer) else _add_operation
        outputs = keras.tree.flatten(add(operation, *own, **named))
        twins.update(zip(map(id, node.outputs), outputs, strict=True))
    return keras.tree.map_structure(twin, results)


def _symbolic(values: Any) -> list[Tensor]:
    return [x for x in keras.tree.flatten(values) if isinstance(x, keras.KerasTensor)]


def _add_operation(operation: Any, *arguments: Any, **options: Any) -> Any:
    fresh = copy.copy(operation)  # one from inside a network has a past, and a name in use
    keras.Operation.__init__(fresh)
    return fresh.symbolic_call(*arguments, **options)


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
    return _flattened(layer.call, *arguments, **options)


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
