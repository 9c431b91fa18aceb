"""`sample`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.api.outputs import results_file, results_folder
from ssl_trainers.console import with_progress
from ssl_trainers.core.montage import displayable, image_montage, to_bytes
from ssl_trainers.core.runtime import Compute
from ssl_trainers.core.settings import Settings, divide, setting
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.errors import UserError, first_few
from ssl_trainers.evaluation.generation import Sampler, interpolate, require_generator
from ssl_trainers.evaluation.nearest import nearest_images
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.files import PathLike, atomic_path, write_json

_MOST_IN_GRID, _MOST_SEARCHED, _NEIGHBOURS = 256, 64, 5
_INTERPOLATIONS, _INTERPOLATION_STEPS = 8, 10
_AT_ONCE = 256


class Sampling(Settings):
    count: int = setting(64, "PNG files to write", at_least=1, at_most=1_000_000)
    seed: int = setting(0, "decides the latents; 0 gives those of the run's montage", at_least=0)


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
    **settings: Any,
) -> list[Path]:
    """Write `count` samples into the folder `out`, and return their paths.

    `grid`, `interpolation` and `nearest` each name a further picture to write. The nearest
    images are sought in `data`, by default where the run's training data was.
    """
    own, compute = divide(settings, Sampling, Compute)
    sampling, source = Sampling.parse(own), StoredRun(run, Compute.parse(compute), checkpoint)
    require_generator(source)
    folder = results_folder(out)
    paths = [folder / f"{number:06d}.png" for number in range(sampling.count)]
    _require_no_other_samples(folder, paths)
    grid, interpolation, nearest = (p and _png_file(p) for p in (grid, interpolation, nearest))
    if data and not nearest:
        raise UserError("--data is where --nearest searches. Give --nearest too.")
    stored = source.record.sources
    training = nearest and source.open_data(data or stored.data, image_root or stored.image_root)

    loaded = source.load()
    sampler = Sampler(loaded.engine, loaded.networks)
    generate = sampler.with_weights(loaded.weights)
    samples = sampler.image_set(generate, sampling.count, sampling.seed)
    starts = range(0, len(paths), _AT_ONCE)
    for start in with_progress(starts, "Writing samples", len(starts)):
        numbers = np.arange(start, min(start + _AT_ONCE, len(paths)))
        for number, pixels in zip(numbers, samples.take(numbers), strict=True):
            _save(pixels, paths[number])
    if grid:
        shown = samples.take(np.arange(min(len(samples), _MOST_IN_GRID)))
        columns = math.ceil(math.sqrt(len(shown)))
        _save(image_montage(shown, math.ceil(len(shown) / columns), columns), Path(grid))
    if interpolation:
        ends = sampler.latents(sampling.seed, np.arange(_INTERPOLATIONS + 1))
        frames = generate(np.concatenate(interpolate(ends[:-1], ends[1:], _INTERPOLATION_STEPS)))
        _save(image_montage(frames, _INTERPOLATIONS, _INTERPOLATION_STEPS), Path(interpolation))
    if nearest and isinstance(training, ImageSet):
        _write_nearest(samples, training, getattr(source.config, "mirror", False), Path(nearest))
    return paths


def _write_nearest(samples: ImageSet, training: ImageSet, mirrored: bool, path: Path) -> None:
    """A row for each sample, followed by its neighbours; their names and distances go beside it."""
    queries = samples.take(np.arange(min(len(samples), _MOST_SEARCHED)))
    positions, distances = nearest_images(queries / 255, training, _NEIGHBOURS, mirrored)
    neighbours = to_bytes(training.take(positions), 0, training.white)
    rows = np.concatenate([queries[:, None], neighbours], axis=1)
    picture = image_montage(np.concatenate(rows), *rows.shape[:2])
    _save(np.insert(picture, [queries.shape[2]] * 4, 255, axis=1), path)
    names = training.paths
    listed = {
        sample: [{"path": names[p], "distance": float(d)} for p, d in zip(*found, strict=True)]
        for sample, *found in zip(samples.paths, positions, distances, strict=False)
    }
    write_json(path.with_suffix(".json"), listed)


def _require_no_other_samples(folder: Path, paths: list[Path]) -> None:
    """They would be scored with the new ones."""
    others = sorted(path.name for path in set(folder.glob("[0-9]" * 6 + ".png")) - set(paths))
    if others:
        raise UserError(
            f"{folder} holds earlier samples that would stay among the new ones: "
            f"{first_few(others, 3)}. Remove them, or give another --out."
        )


def _png_file(path: PathLike) -> Path:
    if Path(path).suffix.lower() != ".png":
        raise UserError(f"{path} is to be a picture. Give it a name that ends in .png.")
    return results_file(path)


def _save(pixels: np.ndarray, path: Path) -> None:
    with atomic_path(path) as scratch:
        picture = pixels[..., 0] if pixels.shape[-1] == 1 else displayable(pixels)
        Image.fromarray(picture).save(scratch, "PNG")
