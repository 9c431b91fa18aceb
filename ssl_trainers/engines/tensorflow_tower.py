"""A tower gives a step the operations that differ between engines, here in TensorFlow's form."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from ssl_trainers.engines.base import Carry, Tensors, TrainingTower
from ssl_trainers.utils.deferred import Tensor

_LEAST_FUSED = 65_536  # values; fewer do not repay a tenth of a second of compiling


class CallsHost(Exception):
    """XLA cannot compile the function that is being traced."""


class TensorFlowTower(TrainingTower):
    def __init__(
        self, count: int, xla: bool, trains: bool = True, can_call_host: bool = False
    ) -> None:
        self.count = count
        self._xla, self._can_call_host = xla, can_call_host
        self.trains_under_xla = trains and xla
        self.trains_on_cpu = trains and not xla
        self.infers_on_cpu = not trains and not xla
        if count > 1:
            self.index = tf.distribute.get_replica_context().replica_id_in_sync_group

    def mean(self, values: Tensor) -> Tensor:
        if self.count == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values) / self.count

    def batch_norm(
        self, x: Tensor, scale: Tensor, offset: Tensor, epsilon: float, across_towers: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        # XLA fuses the plain form by itself; the kernel knows only its own tower.
        if self._xla or x.shape.rank < 4 or (across_towers and self.count > 1):
            return super().batch_norm(x, scale, offset, epsilon, across_towers)
        is_clips = x.shape.rank > 4
        images = tf.reshape(x, (-1, *x.shape[-3:])) if is_clips else x
        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            images, scale, offset, epsilon=epsilon
        )
        samples = math.prod(x.shape[:-1])
        outputs = tf.reshape(outputs, x.shape) if is_clips else outputs
        return outputs, mean, unbiased * ((samples - 1) / samples)

    def fused(self, function: Callable[..., Any], *tensors: Tensor, **constants: Hashable) -> Any:
        """On a CPU, XLA is faster at elementwise work, although it is slower at the whole."""
        if self._xla or (tensors[0].shape.num_elements() or 0) < _LEAST_FUSED:
            return function(*tensors, **constants)
        return _compiled(function, **constants)(*tensors)

    def on_host(
        self, function: Callable[..., np.ndarray], inputs: Sequence[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        if not self._can_call_host:
            raise CallsHost("Only inference can leave the compiled function.")
        result = tf.numpy_function(function, inputs, tf.float32, stateful=False)
        result.set_shape(shape)
        return result

    def gradients(
        self,
        losses_of: Callable[[Tensors], tuple[Tensors, Carry]],
        weights: Tensors,
        owned: Mapping[str, Sequence[str]],
    ) -> tuple[Tensors, Carry]:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(weights)
            losses, extras = losses_of(weights)
        gradients: Tensors = {}
        for loss, names in owned.items():
            sources = {name: weights[name] for name in names}
            gradients |= tape.gradient(losses[loss], sources, unconnected_gradients="zero")
        return {name: tf.convert_to_tensor(value) for name, value in gradients.items()}, extras

    def repeat(self, count: int, body: Callable[[Tensor, Carry], Carry], carry: Carry) -> Carry:
        if self.count == 1:
            return tf.while_loop(
                lambda index, _: index < count,
                lambda index, carried: (index + 1, body(index, carried)),
                (tf.constant(0), carry),
                parallel_iterations=1,
                maximum_iterations=count,
            )[1]
        for index in range(count):  # unrolled, since replicas cannot meet inside a loop
            with tf.control_dependencies(tf.nest.flatten(carry)):
                carry = body(tf.constant(index), carry)
        return carry


@lru_cache  # Layers of the same shape then share one compilation.
def _compiled(function: Callable[..., Any], **constants: Hashable) -> Callable[..., Any]:
    """The gradient computes the function again, which is quicker than storing each of its steps."""

    @tf.function(autograph=False, jit_compile=True)
    def forward(tensors: list[Tensor]) -> Any:
        return function(*tensors, **constants)

    @tf.function(autograph=False, jit_compile=True)
    def backward(tensors: list[Tensor], upstream: list[Tensor]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            outputs = tf.nest.flatten(function(*tensors, **constants))
        return tape.gradient(outputs, tensors, upstream)

    @tf.custom_gradient
    def differentiable(*tensors: Tensor) -> Any:
        outputs = forward([tf.stop_gradient(tensor) for tensor in tensors])
        return outputs, lambda *upstream: backward(list(tensors), list(upstream))

    return differentiable


def traced_for_export(
    function: Callable[..., Any], shapes: Mapping[str, Sequence[int | None]]
) -> tuple[Any, list[tf.TensorSpec]]:
    """Return a graph's function and its signature. Layers take the forms that suit any device."""

    def traced(*inputs: Tensor) -> Any:
        with TensorFlowTower(1, xla=True, trains=False, can_call_host=True).entered():
            return function(*inputs)

    signature = [tf.TensorSpec((None, *shape), name=name) for name, shape in shapes.items()]
    return tf.function(traced, signature, autograph=False), signature
