"""These settings say where and how a run executes. They may change whenever it is resumed."""

import re
from dataclasses import replace
from typing import Literal

from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.loading.images import DEFAULT_CACHE_GB
from ssl_trainers.engines.base import Engine, Hardware
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.engines.startup import choose_backend, start_engine
from ssl_trainers.utils.errors import UserError

_TRACKERS = ("wandb", "mlflow")


class Compute(Settings):
    """Every command that runs a network takes these settings."""

    backend: Literal["tensorflow", "jax"] | None = setting(
        None, "the engine; by default tensorflow"
    )
    devices: str | None = setting(None, "cpu, or GPU numbers such as 0,1; by default all GPUs")
    precision: Literal["float32", "bfloat16"] | None = setting(
        None, "the number format; by default float32, but bfloat16 where that trains faster"
    )
    cache_gb: float = setting(DEFAULT_CACHE_GB, "stream data above this decoded size", at_least=0)

    def __post_init__(self) -> None:
        if self.devices is not None and not re.fullmatch(r"cpu|\d+(,\d+)*", self.devices):
            raise UserError(f"--devices takes cpu, or GPU numbers such as 0,1, not {self.devices}.")

    @property
    def gpus(self) -> tuple[int, ...] | None:
        if self.devices is None:
            return None
        return () if self.devices == "cpu" else tuple(sorted({*map(int, self.devices.split(","))}))

    def hardware(self) -> Hardware:
        return Hardware(self.gpus, towers=1)

    def start(self, cluster: Cluster | None = None) -> Engine:
        return start_engine(choose_backend(self.backend), self.hardware(), cluster or Cluster())

    def start_shared(self, cluster: Cluster | None = None) -> Engine:
        """Start an engine that shares inference among all the devices of this process."""
        hardware = replace(self.hardware(), towers=None, shares_inference=True)
        return start_engine(choose_backend(self.backend), hardware, cluster or Cluster())

    def precision_on(self, engine: Engine, data: DataInfo) -> str:
        """Features and predictions must not depend on the device that computed them."""
        return self.precision or "float32"


class Runtime(Compute):
    towers: int | None = setting(
        None, "replicas that share a batch, over all workers; by default one per GPU", at_least=1
    )
    threads: int | None = setting(None, "TensorFlow's CPU threads; by default all", at_least=1)
    deterministic: bool = setting(False, "on a GPU, use only kernels that repeat bit for bit")
    steps_per_call: int | None = setting(
        None, "steps per call to the device; by default up to 32 on accelerators", at_least=1
    )
    data_on_device: bool | None = setting(
        None, "keep the images on the device; by default up to 4 GB on accelerators"
    )
    checkpoint_every: int | None = setting(
        None, "steps between checkpoints; by default 1/40 of the run, at least 100", at_least=1
    )
    keep_checkpoints: int | None = setting(
        None, "checkpoints to keep; by default 5, or as before; 0 keeps all", at_least=0
    )
    summary_every: int | None = setting(
        None, "steps between montages; by default 1/100 of the run, at least 100", at_least=1
    )
    log_every: int | None = setting(
        None, "steps between logged scalars; by default 1/2000 of the run, at least 10", at_least=1
    )
    monitor_every: int | None = setting(
        None, "steps between validations; by default 1/10 of the run, at least 100", at_least=1
    )
    monitor_images: int | None = setting(
        None, "images for the probe; by default 250 to 1000; 0 turns it off", at_least=0
    )
    show_channels: tuple[int, ...] = setting(
        (), "up to three channels to show, counted from 1; by default the first", at_least=1
    )
    hooks: tuple[str, ...] = setting((), "dotted paths of Hook classes")
    evaluators: tuple[str, ...] = setting((), "dotted paths of further Evaluator classes")
    hook_every: int = setting(1, "steps between the hooks' step calls", at_least=1)
    score_images: int = setting(
        512, "GANs: samples in the KID that is tracked during the run; 0 tracks none", at_least=0
    )
    log_to: tuple[str, ...] = setting(
        (), "also send settings, scalars and montages to wandb, mlflow or both; or none"
    )
    debug_offline: bool = setting(True, "a --debug run ignores --log-to")

    def __post_init__(self) -> None:
        super().__post_init__()
        named = dict.fromkeys(name for one in self.log_to for name in one.split(","))
        if unknown := [name for name in named if name not in (*_TRACKERS, "none")]:
            raise UserError(f"--log-to takes {', '.join(_TRACKERS)} or none, not '{unknown[0]}'.")
        object.__setattr__(self, "log_to", tuple(name for name in named if name != "none"))

    @property
    def compute(self) -> Compute:
        """Return those of the settings that also serve commands which read a run."""
        return Compute(**{name: getattr(self, name) for name in Compute.fields()})

    def hardware(self) -> Hardware:
        return Hardware(self.gpus, self.towers, self.threads, self.deterministic)

    def precision_on(self, engine: Engine, data: DataInfo, cpu_too: bool = False) -> str:
        """Training takes bfloat16 where it is faster, unless it would round measurements."""
        is_faster = engine.has_bfloat16 or (cpu_too and engine.has_cpu_bfloat16)
        return self.precision or ("bfloat16" if is_faster and not data.levels else "float32")
