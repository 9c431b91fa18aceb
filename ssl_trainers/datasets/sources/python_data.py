"""A data set may live in Python, as arrays or as anything with a length and an index.

Each is read once, into the cache, under a name that follows from its content. From there on it is a
path like any other, so its runs repeat and resume even if it draws random numbers.
"""

import hashlib
import io
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ssl_trainers.datasets.cache.entries import cache_folder, cached_entry, explaining_cache_errors
from ssl_trainers.datasets.cache.eviction import ARRAYS
from ssl_trainers.datasets.decode.pictures import as_viewed
from ssl_trainers.datasets.sources.arrays import class_names, images_and_classes, require_array
from ssl_trainers.datasets.sources.class_names import classes_of
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

INDEX = "index_"
_ITEMS = "data.items"


def is_items(source: str | Path) -> bool:
    return Path(source).name == _ITEMS


def store(data: Any, image_key: str = "image", label_key: str = "label") -> Path:
    """Write `data` into the cache, and return the path that stands for it."""
    if isinstance(data, np.ndarray):
        return _store_arrays({"images": data})
    if isinstance(data, Mapping):
        return _store_arrays(data)
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) > np.ndim(data[1]) + 1:
        return _store_arrays({"images": data[0], "labels": data[1]})
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise UserError(
            f"A {type(data).__name__} cannot serve as data. Give a path, an array, "
            "(images, labels), or something with a length and an index."
        )
    if not len(data):
        raise UserError("The data set is empty. Give it at least one example.")
    with explaining_cache_errors(), tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        content = _write_items(data, image_key, label_key, Path(scratch))

        def build(entry: Path) -> None:
            for file in Path(scratch).iterdir():
                shutil.move(file, entry)

        return cached_entry(["items", content], "", build) / _ITEMS


def list_items(path: Path) -> Listing:
    notes = json.loads(path.with_suffix(".json").read_text())

    def read(row: int) -> bytes:
        with path.open("rb") as file:
            file.seek(notes["offsets"][row])
            return file.read(notes["offsets"][row + 1] - notes["offsets"][row])

    names = [str(row) for row in range(len(notes["classes"]))]
    return Listing(names, notes["classes"], read, digest([path]))


def item_annotations(source: str) -> dict[str, Any]:
    """Return the numbers that the examples hold beside image and label, by key path."""
    if not is_items(source):
        return {}
    with np.load(Path(source).with_name(ARRAYS)) as leaves:
        return dict(leaves)


def _store_arrays(arrays: Mapping[str, Any]) -> Path:
    plain = {name: np.asarray(values) for name, values in arrays.items()}
    if (labels := plain.get("labels")) is not None and labels.dtype == object and labels.ndim == 1:
        plain["labels"] = np.array([NO_CLASS if label is None else str(label) for label in labels])
    plain = {
        name: v.astype(str) if v.dtype == object and v.ndim == 1 else v for name, v in plain.items()
    }
    require_array("images", list(plain), "The data")
    images_and_classes(plain, "the data")  # refused under this name, not the cache's
    parts = (
        (n, v.shape, v.dtype, hashlib.sha256(v.tobytes()).hexdigest()) for n, v in plain.items()
    )

    def build(entry: Path) -> None:
        np.savez(entry / ARRAYS, **plain)  # type: ignore[arg-type]

    return cached_entry(["arrays", *parts], "", build) / ARRAYS


def _write_items(data: Any, image_key: str, label_key: str, folder: Path) -> str:
    offsets, labels, others = [0], [], defaultdict(list)
    content = hashlib.sha256()
    with (folder / _ITEMS).open("wb") as file:
        for index in with_progress(range(len(data)), "Reading the data set", len(data)):
            leaves = dict(_leaves(_as_mapping(data[index], image_key, label_key)))
            if image_key not in leaves:
                raise UserError(
                    f"Example {index} has no '{image_key}', but {first_few(list(leaves))}. Name "
                    "the right one with --image-key."
                )
            stored = _as_file(leaves.pop(image_key), index)
            offsets.append(offsets[-1] + file.write(stored))
            content.update(stored)
            labels.append(leaves.pop(label_key, None))
            for key, value in (leaves | {INDEX: index}).items():
                others[key].append(value)
    notes = json.dumps(
        {"offsets": offsets, "classes": _classes(labels, getattr(data, "classes", None))}
    )
    (folder / _ITEMS).with_suffix(".json").write_text(notes)
    stacked = dict(_stacked(others, len(data)))
    np.savez(folder / ARRAYS, **stacked)  # type: ignore[arg-type]
    for key, values in stacked.items():
        content.update(key.encode() + values.tobytes())
    return digest([content.hexdigest(), notes])


def _as_mapping(item: Any, image_key: str, label_key: str) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    return dict(
        zip((image_key, label_key), item if isinstance(item, tuple) else [item], strict=False)
    )


def _leaves(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        value = value() if callable(value) else value
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _as_file(image: Any, index: int) -> bytes:
    if isinstance(image, str | Path):
        try:
            return Path(image).read_bytes()
        except OSError as error:
            raise UserError(
                f"{image}, of example {index}, cannot be read: {error.strerror}."
            ) from None
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = as_viewed(ImageOps.exif_transpose(image))
    if (values := np.asarray(image)).dtype.kind not in "biuf":
        raise UserError(f"The image of example {index} is a {type(image).__name__}. Give an array.")
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def _classes(labels: list[Any], names: Any) -> list[str]:
    if any(isinstance(label, str) for label in labels):
        return classes_of([NO_CLASS if one is None else str(one) for one in labels], "the data set")
    if any(np.size(label) != 1 for label in labels):
        raise UserError("An example has several values as its label. Give one number or name.")
    numbers = np.array([-1 if label is None else np.asarray(label).item() for label in labels])
    return class_names(
        numbers, None if names is None else np.array(names), len(labels), "the data set"
    )


def _stacked(leaves: Mapping[str, list[Any]], count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Stack the leaves that are numbers of one shape in every example. No batch holds others."""
    for key, values in leaves.items():
        arrays = [np.asarray(v, object if isinstance(v, list) else None) for v in values]
        if len(arrays) == count and len({array.shape for array in arrays}) == 1:
            with suppress(ValueError):  # ragged within
                stacked = np.array(
                    [array.tolist() if array.dtype == object else array for array in arrays]
                )
                if (kind := stacked.dtype.kind) in "biuf":
                    yield key, stacked.astype(np.float32 if kind == "f" else np.int32)
