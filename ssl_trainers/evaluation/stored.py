"""A run opened for reading. It may still be training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ssl_trainers.console import log
from ssl_trainers.core.checkpoints import Checkpoint, evaluated_weights
from ssl_trainers.core.config import architecture
from ssl_trainers.core.networks import Networks
from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.core.runtime import Compute
from ssl_trainers.core.trainer import Trainer
from ssl_trainers.datasets.decode import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.errors import UserError
from ssl_trainers.files import PathLike
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.registry import find_method


@dataclass(frozen=True)
class LoadedRun:
    engine: Engine
    networks: Networks
    weights: Arrays
    step: int = 0

    @classmethod
    def at(cls, checkpoint: Checkpoint, engine: Engine, networks: Networks) -> "LoadedRun":
        return cls(
            engine, networks, evaluated_weights(checkpoint, networks.variables), checkpoint.step
        )


class StoredRun:
    """Everything short of `load` works without an engine."""

    def __init__(self, path: PathLike, compute: Compute, checkpoint: int | PathLike | None) -> None:
        self.folder = RunFolder(path)
        self.record = self.folder.read()
        self.checkpoint = self.folder.checkpoint(checkpoint)
        backend = choose_backend(compute.backend, self.record.runtime.get("backend"))
        self.compute = compute.replace(backend=backend)
        prepare(backend)  # a user's method may import Keras
        _, trainer_class = find_method(self.record.method)
        self.config = trainer_class.config_class.parse(self.record.settings)
        self.trainer: Trainer[Any] = trainer_class(self.config, self.record.data)

    @property
    def takes_videos(self) -> bool:
        return self.record.data.frame_rate is not None

    @property
    def layers(self) -> list[str]:
        return [*architecture(self.config).layers, FEATURES]

    def require_layer(self, layer: str, setting: str, others: Sequence[str] = ()) -> None:
        if layer not in (known := [*self.layers, *others]):
            raise UserError(f"{setting} '{layer}' is no layer. Choose from {', '.join(known)}.")

    def open_data(
        self, source: PathLike, image_root: PathLike | None, size: Size | None = None
    ) -> ImageSet:
        """In the shape that the run was trained on, unless another size is asked for."""
        data = self.record.data
        like = replace(data, height=size[0], width=size[1]) if size else data
        options = {"image_root": image_root, "cache_gb": self.compute.cache_gb}
        return self.trainer.open_data(self.config, source, like, **options)

    def load(self) -> LoadedRun:
        engine = self.compute.start()
        log.info(f"Step {self.checkpoint.step:,} of {self.folder.path}; {engine.description}")
        networks = Networks(self.trainer, self.compute.precision_on(engine))
        return LoadedRun.at(self.checkpoint, engine, networks)
