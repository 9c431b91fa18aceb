"""Pretrained weights can stand in for a run, wherever only a backbone is needed."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.state.init_sources import names_weights, open_init, revisions_of, stored_form
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import Record, Sources
from ssl_trainers.core.state.warm_start import warm_start
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.engines.base import Engine
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike


class _BackboneAlone(Trainer[Config]):
    def build_model(self) -> list[Part]:
        return [Part("backbone", [self.build_backbone()], optimizer=None)]

    def compute_losses(self, batch: Batch) -> Outcome:
        return Outcome({})


class ImportedRun(StoredRun):
    """`data` settles what a run would have stored: the channels, and the levels of measurements.

    Without `data`, the weights take 8-bit pictures.
    """

    is_imported = True

    def __init__(
        self, name: str, compute: Compute, data: Sources | None, settings: Mapping[str, Any]
    ) -> None:
        self.name = self.as_init = stored_form(name)
        weights = open_init(self.name)
        self.step, self.variable_names = 0, weights.names
        self._choose_engine(compute, None)
        side = architecture(Config.parse(weights.settings)).family.pretrained_side
        config = Config.parse(
            {"image_size": side, **weights.settings, "init": self.name, **settings}
        )
        if data:
            options = {"image_root": data.image_root, "cache_gb": compute.cache_gb}
            info = DataSpec(config).open(data.data, None, with_classes=False, **options).info()
        else:
            data, stated = Sources(""), config.image_levels or ()
            size, channels = config.size or (side, side), len(stated) // 2 or weights.channels
            info = DataInfo(0, *size, channels, levels=stated)
        if info.levels and not config.image_levels:
            levels = " ".join(f"{level:.9g}" for level in info.levels)
            log.info(f"To read other sets like {data.data}, give --image-levels {levels}")
        self.config = config.resolved(info)
        versions = revisions_of(self.name)
        self.record = Record(name, self.config.as_dict(), {}, data, info, 0, versions=versions)
        self.trainer = _BackboneAlone(self.config, info)

    def load(self, engine: Engine | None = None) -> LoadedRun:
        engine = engine or self.compute.start()
        log.info(f"{self.name}; {engine.description}")
        networks = Networks(self.trainer, self.compute.precision_on(engine, self.record.data))
        blank = {name: np.zeros(v.shape, v.dtype) for name, v in networks.variables.items()}
        with quietly():  # The imported weights replace every variable.
            return LoadedRun(engine, networks, warm_start(blank, self.trainer))


def open_run_or_weights(
    run: PathLike,
    compute: Compute,
    checkpoint: int | PathLike | None,
    data: Sources | None,
    reading: Mapping[str, Any],
    image_size: Any = None,
) -> StoredRun:
    if not (isinstance(run, str) or os.path.exists(run)) or not names_weights(os.fspath(run)):
        return StoredRun(run, compute, checkpoint, reading)
    if checkpoint is not None:
        raise UserError(f"{run} is not a run, so it has no --checkpoint. Leave that out.")
    size = {"image_size": image_size} if image_size else {}
    return ImportedRun(os.fspath(run), compute, data, {**reading, **size})
