"""In the TensorFlow engine, towers are the replicas of a `tf.distribute` strategy."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ssl_trainers.engines.base import (
    LOGICAL_CPUS,
    Arrays,
    Compiled,
    Engine,
    Hardware,
    Program,
    Step,
    Tensors,
    pick_gpus,
)
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.engines.tensorflow_inference import TensorFlowInference
from ssl_trainers.engines.tensorflow_program import TensorFlowProgram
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
        return TensorFlowProgram(self, self.strategy, step, steps_per_call, resident)

    def inference(
        self, function: Callable[[Tensors, Tensors], Tensors], tower: int = 0
    ) -> Compiled:
        return TensorFlowInference(function, self.devices[tower], self.xla)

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
