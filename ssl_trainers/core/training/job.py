"""A job is what the loop needs beside the method: run folder, data, engine and callbacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import Record, RunFolder
from ssl_trainers.core.training.hooks import Hook
from ssl_trainers.core.training.monitors import Monitor
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Sampler
from ssl_trainers.engines.base import Engine


@dataclass(frozen=True)
class Job:
    run: RunFolder
    record: Record
    images: ImageSet
    sampler: Sampler
    engine: Engine
    runtime: Runtime
    precision: str
    monitors: Sequence[Monitor] = ()
    hooks: Sequence[Hook] = ()
