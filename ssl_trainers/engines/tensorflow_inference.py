"""TensorFlow compiles a function of weights and a batch in the way that suits the device."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context

from ssl_trainers.engines.base import Arrays, Tensors
from ssl_trainers.engines.tensorflow_program import fetched, placed
from ssl_trainers.engines.tensorflow_tower import CallsHost, TensorFlowTower
from ssl_trainers.utils.deferred import Tensor

# Less work would not repay the time that cutting a graph takes. The share is of the weights.
_FEWEST_PREPARED_VALUES, _LEAST_PREPARED_SHARE = 250_000, 0.25
_FREE_OPERATIONS = "Placeholder", "Identity", "Reshape", "Squeeze", "ExpandDims"


class _Stages(NamedTuple):
    """`prepare` does the work that needs no batch, such as folding a batch norm into its kernel."""

    prepare: Callable[[Tensors], Any]
    run: Callable[[Any, Tensors], Tensors]


class TensorFlowInference:
    """An instance takes the weights, and returns a function that threads may call with batches."""

    def __init__(
        self, function: Callable[[Tensors, Tensors], Tensors], device: str, xla: bool
    ) -> None:
        self._function, self._device, self._xla = function, device, xla
        self._stages: dict[str, _Stages] = {}  # by the shapes and types of the arguments
        self._lock = threading.Lock()

    def __call__(self, weights: Arrays) -> Callable[[Arrays], Arrays]:
        on_device = placed(weights, self._device)
        prepared: dict[str, tuple[_Stages, Any]] = {}

        def infer(arrays: Arrays) -> Arrays:
            inputs = placed(arrays, self._device)
            with tf.device(self._device), _without_temporary_variables():
                with self._lock:
                    if (kind := _kind(inputs)) not in prepared:
                        stages = self._stages_for(on_device, inputs)
                        prepared[kind] = stages, stages.prepare(on_device)
                stages, values = prepared[kind]
                return fetched(stages.run(values, inputs))

        return infer

    def _stages_for(self, weights: Tensors, inputs: Tensors) -> _Stages:
        if (kind := _kind(weights) + _kind(inputs)) not in self._stages:
            try:
                self._stages[kind] = self._traced(weights, inputs, self._xla)
            except CallsHost:
                self._stages[kind] = self._traced(weights, inputs, compiles=False)
        return self._stages[kind]

    def _traced(self, weights: Tensors, inputs: Tensors, compiles: bool) -> _Stages:
        def traced(weights: Tensors, inputs: Tensors) -> Tensors:
            with TensorFlowTower(1, self._xla, trains=False, can_call_host=not compiles).entered():
                return self._function(weights, inputs)

        if not self._xla:
            return _staged(traced, weights, inputs)
        whole = tf.function(traced, autograph=False, jit_compile=compiles)
        return _Stages(dict, whole.get_concrete_function(weights, inputs))


def _staged(
    function: Callable[[Tensors, Tensors], Tensors], weights: Tensors, inputs: Tensors
) -> _Stages:
    """Cut the function's graph in two, if enough of its work depends on the weights alone."""
    whole = tf.compat.v1.wrap_function(
        lambda *flat: function(*tf.nest.pack_sequence_as([weights, inputs], flat)),
        _specs(tf.nest.flatten([weights, inputs])),
    )
    of_weights = whole.inputs[: len(weights)]
    of_batch = whole.inputs[len(weights) : len(weights) + len(inputs)]
    fixed = _of_weights_alone(whole.graph, of_weights, of_batch)
    work = (op.outputs[0].shape.num_elements() for op in fixed if op.type not in _FREE_OPERATIONS)
    size = sum(weight.shape.num_elements() for weight in of_weights)
    if sum(filter(None, work)) < max(_FEWEST_PREPARED_VALUES, _LEAST_PREPARED_SHARE * size):
        return _Stages(
            tf.nest.flatten, lambda values, batch: whole(*values, *tf.nest.flatten(batch))
        )
    others = (op for op in whole.graph.get_operations() if op not in fixed)
    read = [tensor for op in others for tensor in op.inputs]
    cut = list({t.name: t for t in (*read, *whole.outputs) if t.op in fixed}.values())
    # Without a signature, each call would first fail slowly, and then be tried in another way.
    prepare, run = (
        whole.prune(feeds, fetches, input_signature=(_specs(feeds), {}))
        for feeds, fetches in ((of_weights, cut), (cut + of_batch, whole.structured_outputs))
    )
    return _Stages(
        lambda weights: prepare(*tf.nest.flatten(weights)),
        lambda values, batch: run(*values, *tf.nest.flatten(batch)),
    )


def _of_weights_alone(
    graph: tf.Graph, weights: list[Tensor], batch: list[Tensor]
) -> set[tf.Operation]:
    fixed, varying = {tensor.op for tensor in weights}, {tensor.op for tensor in batch}
    for op in graph.get_operations():  # Each comes after those that it reads.
        sources = {tensor.op for tensor in op.inputs}.union(op.control_inputs)
        if op.op_def.is_stateful or sources & varying or not op.outputs:
            varying.add(op)
        elif sources & fixed:
            fixed.add(op)
    return fixed


def _specs(tensors: list[Tensor]) -> tuple[tf.TensorSpec, ...]:
    return tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)


def _kind(tensors: Tensors) -> str:
    return repr([(name, tensor.shape, tensor.dtype) for name, tensor in tensors.items()])


@contextmanager
def _without_temporary_variables() -> Iterator[None]:
    """Turn off the memory optimizer for this thread's calls, for which no public option exists.

    It would add large tensors up in a variable, which two calls of one function cannot share.
    """
    eager = context.context()
    earlier, config = eager.function_call_options, eager.config
    rewriting = config.graph_options.rewrite_options
    rewriting.memory_optimization, config.allow_soft_placement = rewriting.NO_MEM_OPT, True
    eager.function_call_options = context.FunctionCallOptions(config_proto=config)
    try:
        yield
    finally:
        eager.function_call_options = earlier
