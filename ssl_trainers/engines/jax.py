"""In the JAX engine, towers are the shards of one `shard_map`, over each array's first axis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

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
from ssl_trainers.utils.tower import Tower

_AXIS = "tower"
# Excluding nondeterministic operations is not enough: each process would still choose its kernels
# by timing them, and a resumed run would round differently.
_DETERMINISTIC = {"xla_gpu_deterministic_ops": True}


class JaxEngine(Engine):
    name = "jax"

    def __init__(self, hardware: Hardware, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.threads = usable_cores()  # XLA takes them all
        self.jit = partial(
            jax.jit, compiler_options=_DETERMINISTIC if hardware.deterministic else None
        )
        if hardware.gpus == ():
            jax.config.update("jax_platforms", "cpu")
        with suppress(RuntimeError):  # refused once JAX has started
            jax.config.update("jax_num_cpu_devices", max(LOGICAL_CPUS, hardware.towers or 1))
        jax.config.update("jax_default_matmul_precision", "highest")  # float32, not TF32
        if cluster.size > 1 and not jax.distributed.is_initialized():
            _join(cluster, hardware.gpus or cluster.gpus)

        devices = _local_devices()  # of the best platform; JAX_PLATFORMS=cuda leaves no CPU
        found = [device for device in devices if device.platform != "cpu"]
        # Joining a cluster has already hidden the GPUs that were not asked for.
        accelerators = found if cluster.size > 1 else pick_gpus(found, hardware.gpus)
        cpus = [] if accelerators else _local_devices("cpu")
        self.devices = self._assign(hardware, accelerators, cpus)
        if accelerators:
            self.accelerator = accelerators[0].device_kind
            capability = getattr(accelerators[0], "compute_capability", None)
            self.has_bfloat16 = accelerators[0].platform == "tpu" or float(capability or 0) >= 8
        jax.config.update("jax_default_device", self.devices[0])
        by_id = {device.id: device for device in jax.devices(self.devices[0].platform)}
        ids = self.gather(np.array([device.id for device in self.devices], np.int32))
        self.mesh = Mesh(np.array([by_id[id_] for id_ in ids.ravel()]), (_AXIS,))

    def program(self, step: Step, steps_per_call: int, resident: Arrays) -> Program:
        return _Program(self, step, steps_per_call, resident)

    def inference(
        self, function: Callable[[Tensors, Tensors], Tensors], tower: int = 0
    ) -> Compiled:
        def traced(weights: Tensors, inputs: Tensors) -> Tensors:
            with _InferringTower().entered():
                return function(weights, inputs)

        compiled = self.jit(traced)

        def infer(weights: Tensors, inputs: Arrays) -> Arrays:
            return jax.device_get(compiled(weights, inputs))

        return lambda weights: partial(infer, jax.device_put(weights, self.devices[tower]))

    def _gather(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(multihost_utils.process_allgather(values))

    def _status(self, error: Exception) -> str:
        # The text starts with the code. Some failed collectives arrive as ValueError.
        code = str(error).partition(":")[0]
        is_runtime_error = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
        return code if is_runtime_error and code.isupper() and code.isidentifier() else ""


class _InferringTower(Tower):
    def on_host(
        self, function: Callable[..., np.ndarray], inputs: Sequence[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        return jax.pure_callback(function, jax.ShapeDtypeStruct(shape, jnp.float32), *inputs)


class _Tower(TrainingTower):
    trains_under_xla = True

    def __init__(self, count: int, on_cpu: bool) -> None:
        self.count, self.trains_on_cpu = count, on_cpu
        self.index = jax.lax.axis_index(_AXIS)

    def mean(self, values: Tensor) -> Tensor:
        return values if self.count == 1 else jax.lax.pmean(values, _AXIS)

    def gradients(
        self,
        losses_of: Callable[[Tensors], tuple[Tensors, Carry]],
        weights: Tensors,
        owned: Mapping[str, Sequence[str]],
    ) -> tuple[Tensors, Carry]:
        losses, pull_back, extras = jax.vjp(losses_of, weights, has_aux=True)
        gradients: Tensors = {}
        for loss, names in owned.items():
            (found,) = pull_back({name: jnp.float32(name == loss) for name in losses})
            gradients |= {name: found[name] for name in names}
        return gradients, extras

    def repeat(self, count: int, body: Callable[[Tensor, Carry], Carry], carry: Carry) -> Carry:
        return jax.lax.fori_loop(0, count, body, carry)


class _Program(Program):
    def __init__(
        self, engine: JaxEngine, step: Step, steps_per_call: int, resident: Arrays
    ) -> None:
        self._engine = engine
        self._step = step
        self._steps_per_call = steps_per_call
        self._state: Tensors = {}
        self._resident = self._distribute([resident] * engine.local_towers)
        # With its checks on, shard_map adds sums of its own to the explicit ones of the step.
        sharded = jax.shard_map(
            self._on_tower,
            mesh=engine.mesh,
            in_specs=PartitionSpec(_AXIS),
            out_specs=PartitionSpec(_AXIS),
            check_vma=False,
        )
        self._call = engine.jit(sharded, donate_argnums=0)

    def write(self, states: Sequence[Arrays]) -> None:
        self._state = self._distribute(states)

    def read(self, tower: int, names: Iterable[str]) -> Arrays:
        return {name: self._local(self._state[name], tower) for name in names}

    def run(self, inputs: Arrays) -> Pending:
        steps, per_tower = by_tower(inputs, self._steps_per_call)
        counts = [{"steps": np.array(steps, np.int32)}] * len(per_tower)
        self._state, scalars, details = self._call(
            self._state, self._distribute(per_tower), self._resident, self._distribute(counts)
        )
        return Pending(
            lambda: self._local(scalars, 0)[:steps],
            lambda: {name: self._local(values, 0) for name, values in details.items()},
        )

    def _on_tower(self, *shards: Tensors) -> Any:
        state, inputs, resident, count = jax.tree.map(lambda shard: shard[0], shards)

        @jax.jit  # so that finding its shapes and running it share one trace
        def one_step(state: Tensors, index: Tensor, inputs: Tensors, resident: Tensors) -> Any:
            row = {name: values[index] for name, values in inputs.items()}
            tower = _Tower(self._engine.towers, on_cpu=not self._engine.accelerator)
            return self._step(state, row | resident, tower)

        def body(index: Tensor, carry: Any) -> Any:
            state, scalars, details = one_step(carry[0], index, inputs, resident)
            return state, carry[1].at[index].set(scalars), details

        first = jnp.int32(0)
        _, scalars, details = jax.eval_shape(one_step, state, first, inputs, resident)
        history = jnp.zeros((self._steps_per_call, *scalars.shape))
        carry = (state, history, jax.tree.map(jnp.zeros_like, details))
        if self._steps_per_call == 1:
            carry = body(first, carry)
        else:
            carry = jax.lax.fori_loop(first, count["steps"], body, carry)
        return jax.tree.map(lambda values: values[None], carry)

    def _distribute(self, per_tower: Sequence[Arrays]) -> Tensors:
        engine = self._engine
        sharding = NamedSharding(engine.mesh, PartitionSpec(_AXIS))
        return {
            name: jax.make_array_from_single_device_arrays(
                (engine.towers, *first.shape),
                sharding,
                [
                    # A copy: on CPU the device would share, and then overwrite, NumPy's buffer.
                    jax.device_put(np.array(arrays[name][None]), device)
                    for arrays, device in zip(per_tower, engine.devices, strict=True)
                ],
            )
            for name, first in per_tower[0].items()
        }

    def _local(self, values: Tensor, tower: int) -> np.ndarray:
        device = self._engine.devices[tower]
        (shard,) = (shard for shard in values.addressable_shards if shard.device == device)
        return np.array(shard.data)[0, ...]


def _local_devices(platform: str | None = None) -> list[Any]:
    try:
        return jax.local_devices(backend=platform)
    except (RuntimeError, AssertionError) as error:  # JAX asserts that some platform has started
        raise UserError(
            f"JAX finds no device with JAX_PLATFORMS={jax.config.jax_platforms or ''}. Check that "
            f"variable and the driver, or start anew with --devices cpu. {error}".strip()
        ) from None


def _join(cluster: Cluster, gpus: tuple[int, ...] | None) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    jax.distributed.initialize(
        cluster.addresses[0],
        cluster.size,
        cluster.index,
        local_device_ids=gpus,
        cluster_detection_method="deactivate",
    )
