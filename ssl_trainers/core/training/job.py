"""A job is what the loop needs beside the method: run folder, data, engine and callbacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import Record, RunFolder
from ssl_trainers.core.training.hooks import Hook
from ssl_trainers.core.training.monitors import Monitor
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Sampler
from ssl_trainers.engines.base import Engine


class Preparation(NamedTuple):
    """What was worked out from the data before the first step."""

    weights: Mapping[str, np.ndarray] = {}  # with which a new run starts
    seconds: float = 0.0  # that it took, which count towards --minutes


NO_PREPARATION = Preparation()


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
    preparation: Preparation = NO_PREPARATION
