"""The training loop and inference use an engine through these abstract classes."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ssl_trainers.engines.cluster import Cluster, nvidia_cards
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError, WorkerLost
from ssl_trainers.utils.tower import Tower

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Tensor]
Carry = TypeVar("Carry")
Compiled = Callable[[Arrays], Callable[[Arrays], Arrays]]  # takes the weights, then each batch

# Every process splits its CPU into this many devices, for towers. The number cannot change once
# a framework has started, and unused devices cost nothing.
LOGICAL_CPUS = 8


class TrainingTower(Tower, ABC):
    @abstractmethod
    def gradients(
        self,
        losses_of: Callable[[Tensors], tuple[Tensors, Carry]],
        weights: Tensors,
        owned: Mapping[str, Sequence[str]],
    ) -> tuple[Tensors, Carry]:
        """Return each loss's gradient for the weights `owned` by it, from one forward pass."""

    @abstractmethod
    def repeat(self, count: int, body: Callable[[Tensor, Carry], Carry], carry: Carry) -> Carry:
        """Run `body` for 0..count-1, strictly in turn, so that only one pass is in memory."""


# (state, inputs, tower) -> new state, a vector of scalars, and details for the summaries
Step = Callable[[Tensors, Tensors, TrainingTower], tuple[Tensors, Tensor, Tensors]]


@dataclass(frozen=True)
class Pending:
    """A pending result belongs to a call that may still be running. Reading it waits."""

    scalars: Callable[[], np.ndarray]  # [steps, scalars]
    details: Callable[[], Arrays]  # of the last step, on this worker's first tower


class Program(ABC):
    """A program is a compiled step and its state, of which each local tower holds a copy."""

    @abstractmethod
    def write(self, states: Sequence[Arrays]) -> None:
        """Replace the state: one dictionary per local tower."""

    @abstractmethod
    def read(self, tower: int, names: Iterable[str]) -> Arrays: ...

    @abstractmethod
    def run(self, inputs: Arrays) -> Pending:
        """Take one step per row of `inputs`, which are [steps, local towers, ...]."""


@dataclass(frozen=True)
class Hardware:
    """This record names the devices that a command asks for."""

    gpus: tuple[int, ...] | None = None  # None means every GPU, and an empty tuple the CPU
    towers: int | None = None  # over all workers
    threads: int | None = None
    deterministic: bool = False
    shares_inference: bool = False  # among all towers; else it runs on the first


class Engine(ABC):
    """Subclasses describe the devices that they found, and let `_assign` choose among them."""

    name: str
    devices: Sequence[Any]  # of this worker, one for each of its towers
    threads: int  # CPU threads per operation; another count rounds differently
    accelerator: str | None = None  # the GPU's or TPU's model, or None on a CPU
    has_bfloat16 = False  # on its accelerator
    has_cpu_bfloat16 = False
    xla = True  # whether XLA compiles its functions
    inference_towers = 1  # of this worker
    inference_workers = 1  # They must all ask for the same inferences, in the same order.

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    @abstractmethod
    def program(self, step: Step, steps_per_call: int, resident: Arrays) -> Program:
        """Compile `step`. The `resident` arrays stay on every device and join its inputs."""

    @abstractmethod
    def inference(
        self, function: Callable[[Tensors, Tensors], Tensors], tower: int = 0
    ) -> Compiled:
        """Compile `function(weights, inputs)` for one of this worker's devices."""

    @abstractmethod
    def _gather(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _status(self, error: Exception) -> str:
        """Return the status code of one of the framework's runtime errors, else ''."""

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Return every worker's `values`, stacked. All workers must call it at the same point."""
        return values[None] if self.cluster.size == 1 else self._gather(values)

    def all_agree(self, key: str) -> bool:
        """Tell whether all workers give the same `key`. All must call it at the same point."""
        keys = self.gather(np.frombuffer(hashlib.sha256(key.encode()).digest(), np.int32))
        return bool((keys == keys[0]).all())

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = self._status(error)
            if status == "RESOURCE_EXHAUSTED" or isinstance(error, MemoryError):
                raise UserError(
                    f"Out of memory on {self.description}. Split the batch with --accumulate, or "
                    "lower --batch-size, --image-size or --width; --data-on-device false frees "
                    "the room of the data set."
                ) from error
            if status == "UNIMPLEMENTED" and "MaxPool gradient" in str(error):
                raise UserError(
                    "Keras's max pooling has no deterministic gradient on a GPU. Use "
                    "ssl_trainers.MaxPool in its place, or leave out --deterministic."
                ) from error
            if status not in ("", "INVALID_ARGUMENT", "UNIMPLEMENTED") and self.cluster.size > 1:
                raise WorkerLost(
                    f"Another worker stopped answering ({status}). Start all workers again with "
                    "the same command; a run carries on from its last checkpoint."
                ) from error
            raise

    @property
    def description(self) -> str:
        towers = f"{self.towers} towers" if self.towers > 1 else "1 tower"
        workers = f" on {self.cluster.size} workers" if self.cluster.size > 1 else ""
        device = self.accelerator or f"CPU, {self.threads} thread{'s' * (self.threads > 1)}"
        return f"{device} ({self.name}, {towers}{workers})"

    def _assign(
        self, hardware: Hardware, accelerators: Sequence[Any], cpus: Sequence[Any]
    ) -> list[Any]:
        """Choose this worker's devices, one per tower."""
        available = list(accelerators or cpus)
        workers = self.cluster.size
        self.towers = hardware.towers or workers * max(1, len(accelerators))
        self.local_towers, remainder = divmod(self.towers, workers)
        if remainder:
            raise UserError(f"--towers counts all {workers} workers. Give a multiple of {workers}.")
        if self.local_towers > len(available):
            raise UserError(
                f"--towers {self.towers} needs more devices than this process has. "
                f"Give at most {len(available) * workers}."
            )
        self.first_tower = self.cluster.index * self.local_towers
        self.inference_towers = self.local_towers if hardware.shares_inference else 1
        if not accelerators and hardware.gpus is None and nvidia_cards():
            extra = "cuda" if self.name == "tensorflow" else "jax-cuda"
            log.warning(
                f"This machine has an NVIDIA GPU, but {self.name} cannot use it. Install the "
                f"'{extra}' extra and check the driver and CUDA_VISIBLE_DEVICES, or give "
                "--devices cpu."
            )
        return available[: self.local_towers]


def by_tower(inputs: Arrays, rows: int) -> tuple[int, list[Arrays]]:
    """Return the number of steps, and each tower's share of `inputs` [steps, towers, ...].

    The last step is repeated up to `rows`, so that a short call compiles no new shape.
    """
    steps, towers = next(iter(inputs.values())).shape[:2]
    order = slice(None) if steps == rows else np.minimum(np.arange(rows), steps - 1)
    return steps, [
        {name: values[order, tower] for name, values in inputs.items()} for tower in range(towers)
    ]


def pick_gpus(found: Sequence[Any], wanted: tuple[int, ...] | None) -> list[Any]:
    if wanted is None:
        return list(found)
    if missing := [index for index in wanted if index >= len(found)]:
        raise UserError(
            f"--devices names GPU {missing[0]}, but {len(found)} can be used. "
            "Count from 0, or give --devices cpu."
        )
    return [found[index] for index in wanted]
