"""`sample` writes a generator's images here, and the pictures that show them."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.core.logs.montage import image_montage
from ssl_trainers.core.state.earlier_outputs import is_neighbour_list, signature
from ssl_trainers.core.state.output_guard import (
    require_distinct,
    results_file,
    results_folder,
    results_picture,
)
from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.decode.levels import restored
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluators.generation.sampler import Sampler, by_class
from ssl_trainers.evaluators.protocols import generated_classes
from ssl_trainers.metrics.nearest import nearest_images
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike, atomic_path, write_json, write_png

_MOST_IN_GRID, _MOST_SEARCHED, _NEIGHBOURS = 256, 64, 5
_INTERPOLATIONS, _INTERPOLATION_STEPS = 8, 10
_AT_ONCE = 256
_DIVIDER = 4  # pixels between a sample and its neighbours


class Sampling(Settings):
    count: int = setting(64, "files to write", at_least=1, at_most=1_000_000)
    seed: int = setting(0, "decides the latents; 0 gives those of the run's montage", at_least=0)
    format: Literal["png", "tiff"] = setting("png", "tiff has every channel, in the data's units")


class Pictures(NamedTuple):
    """These paths name the further pictures that were asked for."""

    grid: PathLike | None
    interpolation: PathLike | None
    nearest: PathLike | None


def write_samples(
    source: StoredRun,
    sampling: Sampling,
    out: PathLike,
    pictures: Pictures,
    data: PathLike | None,
    image_root: PathLike | None,
    wanted: Sequence[str] = (),
) -> list[Path]:
    grid, interpolation, nearest = pictures
    stored, size = source.record.sources, (source.record.data.height, source.record.data.width)
    inputs = [source.name, data, image_root, stored.data]
    folder = results_folder(out, "sample", inputs)
    names, classes = generated_classes(source.trainer), _class_numbers(source, wanted)
    folders = [folder / _as_folder(names[number]) for number in classes] or [folder]
    numbered = zip(range(sampling.count), cycle(folders), strict=False)
    paths = [place / f"{number:06d}.{sampling.format}" for number, place in numbered]
    _require_only_replaced_samples({folder, *folders}, paths, size, inputs)
    grid_shape = _grid_shape(sampling.count, len(classes))
    require_distinct([*paths, grid, interpolation, nearest])
    _require_free_pictures(pictures, sampling.count, grid_shape, size, inputs)
    if data and not nearest:
        raise UserError("--data is where --nearest searches. Give --nearest too.")
    training = nearest and source.open_data(data or stored.data, image_root or stored.image_root)

    loaded = source.load()
    sampler = Sampler(loaded.engine, loaded.networks)
    generate = sampler.with_weights(loaded.weights)
    samples = sampler.image_set(generate, sampling.count, sampling.seed, classes)
    latents_of = partial(sampler.latents, sampling.seed, classes=classes)
    levels = source.record.data.levels
    display = partial(_visible, stretch=bool(levels))
    if sampling.format == "tiff":
        exact = sampler.with_weights(loaded.weights, rounded=False)
    elif levels:
        log.info("PNG files keep 8 bits of up to three channels. --format tiff keeps everything.")
    write: Callable[[Path, np.ndarray], None]
    write = _write_tiff if sampling.format == "tiff" else _write_picture
    starts = range(0, len(paths), _AT_ONCE)
    for start in with_progress(starts, "Writing samples", len(starts)):
        latents = latents_of(np.arange(start, min(start + _AT_ONCE, len(paths))))
        if sampling.format == "tiff":
            images = restored((exact(latents) + 1) / 2, levels or (0, source.record.data.white))
        else:
            images = _visible(generate(latents))
        for pixels, path in zip(images, paths[start:], strict=False):
            write(path, pixels)
    if grid:
        numbers = np.arange(min(len(samples), _MOST_IN_GRID))
        numbers = by_class(len(classes), *grid_shape) if len(classes) > 1 else numbers
        shown = display(generate(latents_of(numbers)))
        _write_picture(Path(grid), image_montage(shown, *grid_shape))
    if interpolation:
        ends = latents_of(np.arange(_INTERPOLATIONS + 1))
        frames = generate(np.concatenate(sampler.walks(ends, _INTERPOLATION_STEPS)))
        walks = image_montage(display(frames), _INTERPOLATIONS, _INTERPOLATION_STEPS)
        _write_picture(Path(interpolation), walks)
    if nearest and isinstance(training, ImageSet):
        mirrored = getattr(source.config, "mirror", False)
        listed = [path.relative_to(folder).as_posix() for path in paths]
        _write_nearest(
            replace(samples, names=listed), training.each_tile(), mirrored, Path(nearest)
        )
    return paths


def _class_numbers(source: StoredRun, wanted: Sequence[str]) -> list[int]:
    """Return the numbers of the `wanted` classes, by default of all that the run generates."""
    names = generated_classes(source.trainer)
    if wanted and not names:
        raise UserError(f"{source.name} knows no classes. Train with --conditional to use --class.")
    if unknown := [name for name in wanted if name not in names]:
        raise UserError(
            f"{source.name} has no class {first_few(unknown)}. Choose from {first_few(names, 20)}."
        )
    return [names.index(name) for name in dict.fromkeys(wanted or names)]


def _as_folder(name: str) -> str:
    """Spell as %XX whatever would lead out of the folder, hide it, or be refused on Windows."""
    unsafe = r'[\x00-\x1f%<>:"|?*\\]|(?<![^/])[./]|/$'
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", name)


def _write_nearest(samples: ImageSet, training: ImageSet, mirrored: bool, path: Path) -> None:
    """Draw each sample beside its neighbours, and list their names and distances as JSON."""
    queries = samples.take(np.arange(min(len(samples), _MOST_SEARCHED))) / 255
    positions, distances = nearest_images(queries, training, _NEIGHBOURS, mirrored)
    rows = np.concatenate([queries[:, None], training.take(positions) / training.white], axis=1)
    picture = image_montage(
        _visible(255 * np.concatenate(rows), training.reading.is_measured), *rows.shape[:2]
    )
    _write_picture(path, np.insert(picture, [queries.shape[2]] * _DIVIDER, 255, axis=1))
    names = training.paths
    listed = {
        sample: [{"path": names[p], "distance": float(d)} for p, d in zip(*found, strict=True)]
        for sample, *found in zip(samples.paths, positions, distances, strict=False)
    }
    write_json(path.with_suffix(".json"), listed)


def _require_only_replaced_samples(
    folders: set[Path], paths: list[Path], size: Size, inputs: Sequence[object]
) -> None:
    """Data sets number their files too, and samples that stayed would be scored with the new."""
    patterns = ["[0-9]" * 6 + ending for ending in (".png", ".tiff")]
    found = {path for folder in folders for one in patterns for path in folder.glob(one)}
    for path in sorted(found):
        if path.suffix == ".png":
            results_picture(path, "sample", inputs, [size] if paths[0] in found else [])
        else:
            results_file(path, "sample", inputs, partial(_is_sampled_tiff, size))
    if others := sorted(found - set(paths)):
        folder, names = others[0].parent, [path.name for path in others]
        raise UserError(
            f"{folder} holds earlier samples that would stay among the new ones: "
            f"{first_few(names, 3)}. Remove them, or give another --out."
        )


def _require_free_pictures(
    pictures: Pictures, count: int, grid_shape: Size, size: Size, inputs: Sequence[object]
) -> None:
    grid, interpolation, nearest = pictures
    for path, (rows, columns), divider in (
        (grid, grid_shape, 0),
        (interpolation, (_INTERPOLATIONS, _INTERPOLATION_STEPS), 0),
        (nearest, (min(count, _MOST_SEARCHED), 1 + _NEIGHBOURS), _DIVIDER),
    ):
        if path and Path(path).suffix.lower() != ".png":
            raise UserError(f"{path} is to be a picture. Give it a name that ends in .png.")
        if path:
            results_picture(path, "sample", inputs, [(rows * size[0], columns * size[1] + divider)])
    if nearest:
        results_file(Path(nearest).with_suffix(".json"), "sample", inputs, is_neighbour_list)


def _grid_shape(count: int, classes: int) -> tuple[int, int]:
    """Return rows and columns: a row for each of several classes, or else about a square."""
    count = min(count, _MOST_IN_GRID)
    if classes > 1:
        return min(classes, count), math.ceil(count / classes)
    columns = math.ceil(math.sqrt(count))
    return math.ceil(count / columns), columns


def _write_picture(path: Path, pixels: np.ndarray) -> None:
    write_png(path, pixels, **signature("sample"))


def _is_sampled_tiff(size: Size, path: Path) -> bool:
    import tifffile  # slow to import

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as file:
        (notes, *_) = file.shaped_metadata or [{}]
        return notes.get("axes") == "CYX" and tuple(notes["shape"][1:]) == size
    return False


def _visible(images: np.ndarray, stretch: bool = False) -> np.ndarray:
    """Convert images for display: grey stays one channel, and all others become RGB."""
    return Display(stretch=stretch)(images, 0, 255)[..., : 1 if images.shape[-1] == 1 else 3]


def _write_tiff(path: Path, pixels: np.ndarray) -> None:
    import tifffile  # slow to import

    with atomic_path(path) as scratch:
        planes = np.moveaxis(pixels, -1, 0)
        tifffile.imwrite(scratch, planes, photometric="minisblack", metadata={"axes": "CYX"})
