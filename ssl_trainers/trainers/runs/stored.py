"""A run opened for reading. It may still be training."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.checkpoints import Checkpoint
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.engines.cluster import Cluster, slurm_cluster
from ssl_trainers.engines.roll_call import roll_call
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluators.protocols import Classifies, ClassifiesCrops, Generates
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.registry import task_of
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.registry import stored_method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.keys import content_key


class StoredRun:
    """Everything short of `load` works without an engine. `reading` overrides image settings."""

    is_imported = False

    def __init__(
        self,
        path: PathLike,
        compute: Compute,
        checkpoint: int | PathLike | None,
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        self.folder = RunFolder(path)
        self.record = self.folder.read()
        self.checkpoint = self.folder.checkpoint(checkpoint)
        if not isinstance(checkpoint, Checkpoint):  # else whoever opened it has warned
            self.folder.warn_if_unfinished(self.checkpoint.step if checkpoint is None else None)
        self.name, self.step = os.path.abspath(path), self.checkpoint.step
        self.as_init = str(self.checkpoint.path.resolve())
        self.variable_names: Collection[str] = self.checkpoint.names
        self._choose_engine(compute, self.record.runtime.get("backend"))
        trainer_class = stored_method(self.record.method)
        stored = trainer_class.config_class.parse(self.record.settings)
        self.trainer: Trainer[Any] = trainer_class(stored, self.record.data)
        self.config = (
            type(stored).parse(self.record.settings | dict(reading)) if reading else stored
        )

    @property
    def data_spec(self) -> DataSpec[Any]:
        return self.trainer.data_spec(self.config)

    @property
    def takes_videos(self) -> bool:
        return self.data_spec.kind == "videos"

    @property
    def task(self) -> Task:
        return task_of(self.trainer)

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.trainer, Classifies)

    @property
    def is_generator(self) -> bool:
        return isinstance(self.trainer, Generates)

    @property
    def layers(self) -> list[str]:
        maps = architecture(self.config).layers if self.trainer.has_one_backbone else []
        return [*maps, FEATURES]

    def require_layer(self, layer: str, setting: str, others: Sequence[str] = ()) -> None:
        if layer not in (known := [*self.layers, *others]):
            raise UserError(f"{setting} '{layer}' is no layer. Choose from {', '.join(known)}.")

    def feature_layer(self, asked: str | None) -> str:
        """Return the layer that was asked for, else the method's own embedding or `features`."""
        layer = asked or (*self.trainer.own_layers, FEATURES)[0]
        self.require_layer(layer, "--layer", self.trainer.own_layers)
        return layer

    def input_size(self, asked: Size | None) -> Size:
        if asked and self.takes_videos:
            raise UserError("--image-size is for images; clips are cut as in the run. Drop it.")
        return asked or (self.record.data.height, self.record.data.width)

    def require_classifier(self) -> None:
        if not self.is_classifier:
            raise UserError(
                f"{self.name} is a run of {self.record.method}, which knows no classes. Name what "
                "'transfer' or 'train supervised' wrote."
            )

    def require_ten_crop(self) -> None:
        if not isinstance(self.trainer, ClassifiesCrops):
            raise UserError(
                f"--ten-crop is for classifiers of images, not for {self.record.method}."
            )

    def require_generator(self) -> None:
        if not self.is_generator:
            raise UserError(
                f"{self.name} is a run of {self.record.method}, which generates no images. "
                "Name the run of a GAN, or of your own method with a `generate`."
            )

    def open_data(
        self,
        source: PathLike,
        image_root: PathLike | None,
        size: Size | None = None,
        task: Task | None = None,
    ) -> ImageSet:
        """Open a set in the shape that the run was trained on, or else in another `size`.

        A `task` takes the place of the run's own.
        """
        data = self.record.data
        like = replace(data, height=size[0], width=size[1]) if size else data
        options = {"image_root": image_root, "cache_gb": self.compute.cache_gb}
        spec = replace(self.data_spec, opening=task.opening) if task else self.data_spec
        images = spec.open(source, like, **options)
        self.config = self.config.with_reading_of(images.reading)  # later sets are read alike
        return images

    def load_shared(self, out: Path, *request: object) -> LoadedRun:
        """Load the run on all devices, and share its inference among the tasks of a Slurm step.

        `request` names the data and the options. If tasks differ in it, in `out` or in the run,
        each works alone.
        """
        run = self.name, self.step, self.config, self.compute.precision
        with roll_call(slurm_cluster() if self._can_join else Cluster(), out) as cluster:
            engine = self.compute.start_shared(cluster)
            if engine.all_agree(content_key(run=run, request=request, towers=engine.local_towers)):
                engine.inference_workers = cluster.size
        return self.load(engine)

    def load(self, engine: Engine | None = None) -> LoadedRun:
        engine = engine or self.compute.start()
        log.info(f"Step {self.step:,} of {self.folder.path}; {engine.description}")
        networks = Networks(self.trainer, self.compute.precision_on(engine, self.record.data))
        return LoadedRun(engine, networks).at(self.checkpoint)

    def _choose_engine(self, compute: Compute, preferred: str | None) -> None:
        # Workers meet before a framework starts. A program that trains and then lets only its
        # chief embed must not wait for the others either.
        self._can_join = "keras" not in sys.modules
        backend = choose_backend(compute.backend, preferred)
        self.compute = compute.replace(backend=backend)
        prepare(backend)  # a user's method may import Keras
