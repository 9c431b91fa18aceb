"""A program holds the training state in TensorFlow's variables, and runs steps on all towers."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from ssl_trainers.engines.base import Arrays, Engine, Pending, Program, Step, Tensors, by_tower
from ssl_trainers.engines.tensorflow_tower import TensorFlowTower
from ssl_trainers.utils.deferred import Tensor


class TensorFlowProgram(Program):
    """Each tower has plain variables of its own. Mirrored ones would tie per-tower parts."""

    def __init__(
        self,
        engine: Engine,
        strategy: tf.distribute.Strategy | None,
        step: Step,
        steps_per_call: int,
        resident: Arrays,
    ) -> None:
        self._engine, self._strategy = engine, strategy
        self._step = step
        self._resident = [placed(resident, device) for device in engine.devices]
        self._variables: list[dict[str, tf.Variable]] = []
        self._one_step = tf.function(self._on_all_towers, autograph=False)
        self._call = tf.function(
            self._loop if steps_per_call > 1 else self._single, autograph=False
        )
        self._steps_per_call = steps_per_call

    def write(self, states: Sequence[Arrays]) -> None:
        if not self._variables:
            for device, state in zip(self._engine.devices, states, strict=True):
                with tf.device(device):
                    self._variables.append(
                        {name: tf.Variable(value, trainable=False) for name, value in state.items()}
                    )
            return
        for variables, state in zip(self._variables, states, strict=True):
            for name, value in state.items():
                variables[name].assign(value)

    def read(self, tower: int, names: Iterable[str]) -> Arrays:
        return {name: self._variables[tower][name].numpy() for name in names}

    def run(self, inputs: Arrays) -> Pending:
        steps, shares = by_tower(inputs, self._steps_per_call)
        per_tower = list(map(placed, shares, self._engine.devices))
        scalars, details = self._call(per_tower, self._resident, tf.constant(steps))
        return Pending(lambda: scalars.numpy()[:steps], lambda: fetched(details))

    def _single(self, inputs: list[Tensors], resident: list[Tensors], _: Tensor) -> Any:
        scalars, details = self._on_all_towers(_row(inputs, 0), resident)
        return scalars[None], details

    def _loop(self, inputs: list[Tensors], resident: list[Tensors], steps: Tensor) -> Any:
        def body(index: Tensor, history: Tensor, _: Tensors) -> Any:
            scalars, details = self._one_step(_row(inputs, index), resident)
            return index + 1, tf.tensor_scatter_nd_update(history, [[index]], [scalars]), details

        traced = self._one_step.get_concrete_function(_row(inputs, 0), resident)
        scalars, details = tf.nest.map_structure(
            lambda output: tf.zeros(output.shape, output.dtype), traced.structured_outputs
        )
        start = (tf.constant(0), tf.stack([scalars] * self._steps_per_call), details)
        end = tf.while_loop(lambda index, *_: index < steps, body, start, parallel_iterations=1)
        return end[1:]

    def _on_all_towers(self, inputs: list[Tensors], resident: list[Tensors]) -> Any:
        engine, strategy = self._engine, self._strategy

        def on_tower(tower: int) -> Any:
            def advance(inputs: Tensors) -> Any:
                variables = self._variables[tower]
                state = {name: variable.read_value() for name, variable in variables.items()}
                updated, *report = self._step(
                    state, inputs, TensorFlowTower(engine.towers, engine.xla)
                )
                for name, value in updated.items():
                    if value is not state[name]:
                        variables[name].assign(value, read_value=False)
                return tuple(report)

            if engine.xla:
                advance = tf.function(advance, autograph=False, jit_compile=True)
            return advance(inputs[tower] | resident[tower])

        if strategy is None:
            with tf.device(engine.devices[0]):
                return on_tower(0)
        local_index = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group - engine.first_tower
        )
        reports = strategy.run(tf.autograph.experimental.do_not_convert(on_tower), (local_index,))
        return strategy.experimental_local_results(reports)[0]


def _row(inputs: list[Tensors], index: Tensor) -> list[Tensors]:
    return tf.nest.map_structure(lambda values: values[index], inputs)


def placed(arrays: Arrays, device: str) -> Tensors:
    with tf.device(device):
        return {name: tf.identity(values) for name, values in arrays.items()}


def fetched(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
