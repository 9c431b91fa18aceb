"""`sample` writes the images that a run's generator makes."""

from collections.abc import Sequence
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
    classes: str | Sequence[str] = (),
    grid: PathLike | None = None,
    interpolation: PathLike | None = None,
    nearest: PathLike | None = None,
    data: PathLike | None = None,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[SampleKeywords],
) -> list[Path]:
    """Write `count` samples into the folder `out`, and return their paths.

    A conditional run writes a folder for each of `classes`, by default for all that it knows.
    `grid`, `interpolation` and `nearest` each name a further picture to write. The nearest
    images are sought in `data`, by default where the run's training data was.
    """
    sampling_settings, compute_settings = divide(settings, Sampling, Compute)
    sampling = Sampling.parse(sampling_settings)
    source = StoredRun(run, Compute.parse(compute_settings), checkpoint)
    source.require_generator()
    pictures = Pictures(grid, interpolation, nearest)
    wanted = [classes] if isinstance(classes, str) else list(map(str, classes))
    return write_samples(source, sampling, out, pictures, data, image_root, wanted)
