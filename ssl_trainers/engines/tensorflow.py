"""In the TensorFlow engine, towers are the replicas of a `tf.distribute` strategy."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from ssl_trainers.engines.base import (
    LOGICAL_CPUS,
    Arrays,
    Carry,
    Compiled,
    Engine,
    Hardware,
    Pending,
    Program,
    Step,
    Tensors,
    TrainingTower,
    by_tower,
    pick_gpus,
)
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError

_STATUS_NAMES = {
    code: name for name, code in vars(tf.errors).items() if name.isupper() and isinstance(code, int)
}


class TensorFlowEngine(Engine):
    name = "tensorflow"

    def __init__(self, hardware: Hardware, cluster: Cluster) -> None:
        super().__init__(cluster)
        tf.get_logger().setLevel("ERROR")
        found = tf.config.list_physical_devices("GPU")
        wanted = cluster.gpus if hardware.gpus is None and found else hardware.gpus
        gpus = pick_gpus(found, wanted)
        # A strategy for several workers takes every visible GPU. A lone process hides none that it
        # may use, since its next command may want more towers.
        if hardware.towers and cluster.size > 1:
            gpus = gpus[: max(1, hardware.towers // cluster.size)]
        # TensorFlow refuses these once it has started; what it started with is read back below.
        with suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(hardware.threads or usable_cores())
        with suppress(RuntimeError):
            cpus = 1 if cluster.size > 1 else max(LOGICAL_CPUS, hardware.towers or 1)
            _configure_devices(gpus, cpus)
        self.threads = tf.config.threading.get_intra_op_parallelism_threads() or usable_cores()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        if gpus:
            details = tf.config.experimental.get_device_details(gpus[0])
            self.accelerator = details.get("device_name", "GPU")
            self.has_bfloat16 = details.get("compute_capability", (0,))[0] >= 8
            if hardware.deterministic:
                tf.config.experimental.enable_op_determinism()
        self.has_cpu_bfloat16 = not gpus and _cpu_has_bfloat16()
        self.xla = bool(gpus)  # on CPU, XLA's convolutions are several times slower than oneDNN's

        self.strategy: tf.distribute.Strategy | None = None
        if cluster.size > 1:
            self.strategy = _multi_worker_strategy(cluster, len(gpus))
            own = list(self.strategy.extended.worker_devices)
            self.devices = self._assign(hardware, own if gpus else [], own)
        else:
            self.devices = self._assign(hardware, _logical_gpus(gpus), _logical("CPU"))
            if self.towers > 1:
                self.strategy = _mirrored_strategy(tuple(self.devices), bool(gpus))

    def program(self, step: Step, steps_per_call: int, resident: Arrays) -> Program:
        return _Program(self, step, steps_per_call, resident)

    def inference(
        self, function: Callable[[Tensors, Tensors], Tensors], tower: int = 0
    ) -> Compiled:
        def compiled(xla: bool) -> Callable[[Tensors, Tensors], Tensors]:
            def traced(weights: Tensors, inputs: Tensors) -> Tensors:
                with _Tower(1, self.xla, trains=False, can_call_host=not xla).entered():
                    return function(weights, inputs)

            return tf.function(traced, autograph=False, jit_compile=xla)

        device, run = self.devices[tower], compiled(self.xla)

        def infer(weights: Tensors, inputs: Arrays) -> Arrays:
            nonlocal run
            try:
                with tf.device(device), _without_temporary_variables():
                    return _fetch(run(weights, _place(inputs, device)))
            except _CallsHost:
                run = compiled(xla=False)
                return infer(weights, inputs)

        return lambda weights: partial(infer, _place(weights, device))

    def _gather(self, values: np.ndarray) -> np.ndarray:
        return self._compiled_gather(tf.constant(values[None])).numpy()[:: self.local_towers]

    @cached_property
    def _compiled_gather(self) -> Callable[[Tensor], Tensor]:
        """Called eagerly, `strategy.gather` would trace a new function every time."""
        strategy: Any = self.strategy

        def gather(values: Tensor) -> Tensor:
            copies = strategy.experimental_distribute_values_from_function(lambda _: values)
            return strategy.gather(copies, axis=0)

        return tf.function(gather, autograph=False)

    def _status(self, error: Exception) -> str:
        is_runtime_error = isinstance(error, tf.errors.OpError)
        return _STATUS_NAMES.get(error.error_code, "UNKNOWN") if is_runtime_error else ""  # type: ignore[attr-defined]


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


def traced_for_export(
    function: Callable[..., Any], shapes: Mapping[str, Sequence[int | None]]
) -> tuple[Any, list[tf.TensorSpec]]:
    """Return a graph's function and its signature. Layers take the forms that suit any device."""

    def traced(*inputs: Tensor) -> Any:
        with _Tower(1, xla=True, trains=False, can_call_host=True).entered():
            return function(*inputs)

    signature = [tf.TensorSpec((None, *shape), name=name) for name, shape in shapes.items()]
    return tf.function(traced, signature, autograph=False), signature


class _CallsHost(Exception):
    """XLA cannot compile the function that is being traced."""


class _Tower(TrainingTower):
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

    def on_host(
        self, function: Callable[..., np.ndarray], inputs: Sequence[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        if not self._can_call_host:
            raise _CallsHost("Only inference can leave the compiled function.")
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


class _Program(Program):
    """Each tower has plain variables of its own. Mirrored ones would tie per-tower parts."""

    def __init__(
        self, engine: TensorFlowEngine, step: Step, steps_per_call: int, resident: Arrays
    ) -> None:
        self._engine = engine
        self._step = step
        self._resident = [_place(resident, device) for device in engine.devices]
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
        per_tower = list(map(_place, shares, self._engine.devices))
        scalars, details = self._call(per_tower, self._resident, tf.constant(steps))
        return Pending(lambda: scalars.numpy()[:steps], lambda: _fetch(details))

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
        engine = self._engine

        def on_tower(tower: int) -> Any:
            def advance(inputs: Tensors) -> Any:
                variables = self._variables[tower]
                state = {name: variable.read_value() for name, variable in variables.items()}
                updated, *report = self._step(state, inputs, _Tower(engine.towers, engine.xla))
                for name, value in updated.items():
                    if value is not state[name]:
                        variables[name].assign(value, read_value=False)
                return tuple(report)

            if engine.xla:
                advance = tf.function(advance, autograph=False, jit_compile=True)
            return advance(inputs[tower] | resident[tower])

        if engine.strategy is None:
            with tf.device(engine.devices[0]):
                return on_tower(0)
        local_index = engine.strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group - engine.first_tower
        )
        reports = engine.strategy.run(
            tf.autograph.experimental.do_not_convert(on_tower), (local_index,)
        )
        return engine.strategy.experimental_local_results(reports)[0]


def _row(inputs: list[Tensors], index: Tensor) -> list[Tensors]:
    return tf.nest.map_structure(lambda values: values[index], inputs)


def _place(arrays: Arrays, device: str) -> Tensors:
    with tf.device(device):
        return {name: tf.identity(values) for name, values in arrays.items()}


def _fetch(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _cpu_has_bfloat16() -> bool:
    """TensorFlow's fast bfloat16 kernels come from oneDNN, which needs these instructions."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def _configure_devices(gpus: list[Any], logical_cpus: int) -> None:
    tf.config.set_visible_devices(gpus, "GPU")
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0],
        [tf.config.LogicalDeviceConfiguration()] * logical_cpus,
    )


def _logical(kind: str) -> list[str]:
    return [device.name for device in tf.config.list_logical_devices(kind)]


def _logical_gpus(wanted: list[Any]) -> list[str]:
    visible = tf.config.get_visible_devices("GPU")
    if any(gpu not in visible for gpu in wanted):
        raise UserError("TensorFlow started with other --devices. Start a new process.")
    return [_logical("GPU")[visible.index(gpu)] for gpu in wanted]


@cache  # a second strategy on the same devices breaks the first one's collectives
def _mirrored_strategy(devices: tuple[str, ...], on_gpus: bool) -> tf.distribute.Strategy:
    reduction = None if on_gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(devices, reduction)


@cache
def _multi_worker_strategy(cluster: Cluster, gpus: int) -> tf.distribute.Strategy:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.addresses)}),
        task_type="worker",
        task_id=cluster.index,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)
