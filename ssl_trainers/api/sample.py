"""The public function `sample`."""

from pathlib import Path
from typing import Unpack

from ssl_trainers.core.config.keywords import SampleKeywords
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide
from ssl_trainers.evaluation.samples import Pictures, Sampling, write_samples
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.files import PathLike


def sample(
    run: PathLike,
    out: PathLike,
    *,
    grid: PathLike | None = None,
    interpolation: PathLike | None = None,
    nearest: PathLike | None = None,
    data: PathLike | None = None,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[SampleKeywords],
) -> list[Path]:
    """Write `count` samples into the folder `out`, and return their paths.

    `grid`, `interpolation` and `nearest` each name a further picture to write. The nearest
    images are sought in `data`, by default where the run's training data was.
    """
    own, compute = divide(settings, Sampling, Compute)
    sampling, source = Sampling.parse(own), StoredRun(run, Compute.parse(compute), checkpoint)
    source.require_generator()
    return write_samples(
        source, sampling, out, Pictures(grid, interpolation, nearest), data, image_root
    )
