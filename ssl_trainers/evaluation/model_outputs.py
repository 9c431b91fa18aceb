"""A method's outputs for each example are written as files, which a user's functions may read."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.core.logs.montage import to_bytes
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.decode.ranges import convert_range
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sources.python_data import INDEX
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import write_json, write_png

INCOMPLETE = "INCOMPLETE"
_GATHERED = "labels/"
Callback = Callable[..., Mapping[str, Mapping[str, Any]] | None]


class _OnDemand(Sequence[Any]):
    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self._rows, self._read = range(count), read

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        return list(map(self._read, rows)) if isinstance(rows, range) else self._read(rows)


@contextmanager
def marked_until_done(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / INCOMPLETE).write_text("This evaluation has not finished. Repeat its command.\n")
    yield
    (folder / INCOMPLETE).unlink()


def write_outputs(
    folder: Path, run: LoadedRun, images: ImageSet, batch_size: int | None
) -> dict[str, Any]:
    """Write the method's outputs, and return them by key, with an item for each example."""
    if any(folder.glob("*")) and not (folder / _GATHERED).is_dir():
        raise UserError(f"{folder} was not written by 'evaluate'. Give --out another folder.")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / _GATHERED).mkdir(parents=True)
    write_json(folder / "paths.json", images.paths)
    infer = Inference(run.engine, run.networks, run.trainer.outputs, batch_size)
    gathered, files = defaultdict(list), defaultdict[str, list[Path]](list)
    for outputs in infer.batches(run.weights, images):
        for key, values in outputs.items():
            if key.startswith(_GATHERED) or values.ndim == 1:
                gathered[key.removeprefix(_GATHERED)].append(values)
                continue
            for one in values:
                stem = f"{key.replace('/', '-')}_{len(files[key]):06d}"
                files[key].append(_write(folder, stem, one, images.reading.is_measured))
    found: dict[str, Any] = {key: np.concatenate(parts) for key, parts in gathered.items()}
    for key, values in found.items():
        np.save(folder / _GATHERED / f"{key.replace('/', '-')}.npy", values)
    return found | {key: _OnDemand(len(own), partial(_read, own)) for key, own in files.items()}


def call_back(
    name: str,
    callback: Callback,
    folder: Path,
    images: ImageSet,
    outputs: dict[str, Any],
    config: object,
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Run a callback, and return its scalars and its uint8 pictures, each under `name/`."""
    returned = (
        callback(folder, _OnDemand(len(images), partial(_example, images)), outputs, config) or {}
    )
    if not (isinstance(returned, Mapping) and returned.keys() <= {"scalars", "images"}):
        raise UserError(f"The callback {name} may return a dictionary of 'scalars' and 'images'.")
    pictures = {key: np.atleast_3d(one) for key, one in returned.get("images", {}).items()}
    return (
        {f"{name}/{key}": float(value) for key, value in returned.get("scalars", {}).items()},
        {f"{name}/{k}": v if v.dtype == np.uint8 else to_bytes(v) for k, v in pictures.items()},
    )


def _example(images: ImageSet, index: int) -> dict[str, Any]:
    position, label = np.array([index]), images.labels[index]
    return {key: values[0] for key, values in images.annotations_at(position).items()} | {
        "image": (images.take(position)[0] * (2 / images.white) - 1).astype(np.float32),
        "label": images.classes[label] if images.classes and label != UNLABELLED else None,
        "path": images.names[images.rows[index]],
        INDEX: index,
    }


def _write(folder: Path, stem: str, values: np.ndarray, is_measured: bool) -> Path:
    if values.ndim == 3 and values.shape[-1] in (1, 3, 4) and not is_measured:
        write_png(path := folder / f"{stem}.png", to_bytes(values))
    else:
        np.save(path := folder / f"{stem}.npy", values)
    return path


def _read(files: Sequence[Path], index: int) -> np.ndarray:
    if files[index].suffix == ".npy":
        return np.load(files[index])
    with Image.open(files[index]) as picture:
        return convert_range(np.atleast_3d(np.asarray(picture)), "0->255", "-1->1")
