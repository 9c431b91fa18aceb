"""This module reads and checks arrays: `images` and, optionally, `labels` and `classes`."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.decode.gaps import filled
from ssl_trainers.datasets.decode.ranges import convert_range
from ssl_trainers.datasets.decode.tiling import rounded_to
from ssl_trainers.datasets.sources.class_names import class_name, classes_of
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.datasets.sources.members import refuse_bomb
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as Pillow converts files


def read_npz(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the images [N, H, W, C] as they are stored, and a class for each."""
    return images_and_classes(read_arrays(path, "images", "labels", "classes"), path)


def images_and_classes(
    arrays: Mapping[str, np.ndarray], path: object
) -> tuple[np.ndarray, list[str]]:
    """Do what `read_npz` does for arrays in memory, which `path` names in messages."""
    images = _checked(arrays["images"], path)
    if "labels" not in arrays:
        return images, [NO_CLASS] * len(images)
    return images, class_names(arrays["labels"], arrays.get("classes"), len(images), path)


def read_arrays(path: Path, required: str, *optional: str) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        with np.lib.npyio.NpzFile(path, allow_pickle=False) as file:  # type: ignore[arg-type]
            assert file.zip
            refuse_bomb(path, sum(member.file_size for member in file.zip.infolist()))
            require_array(required, keys := list(file), path)
            return {key: file[key] for key in (required, *optional) if key in keys}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Save arrays of numbers or text with numpy.savez."
        ) from None


def require_array(name: str, names: list[str], holder: object) -> None:
    if name not in names:
        raise UserError(f"{holder} holds {first_few(names) or 'nothing'}. Name an array '{name}'.")


def fill_gaps(images: np.ndarray, source: str) -> None:
    """Fill NaN and infinite values in place, image by image as in files."""
    rows = []
    for row, image in enumerate(images if images.dtype.kind == "f" else ()):
        if not np.isfinite(image).all():
            images[row] = filled(image)[0]
            rows.append(row)
    if rows:
        log.warning(
            f"Filling NaN or infinite values with each channel's mean in rows {first_few(rows)} "
            f"of {source}."
        )


def holds_pictures(images: np.ndarray, image_range: str | None) -> bool:
    """Tell whether images are grey or RGB, as bytes or as floats that use much of 0 to 1."""
    if images.shape[-1] not in (1, 3):
        return False
    if image_range or images.dtype == np.uint8:
        return True
    lows, highs = images.min(axis=(0, 1, 2)), images.max(axis=(0, 1, 2))
    if lows.min() >= 0 and highs.max() <= 1:
        return bool((highs >= lows + 0.5).all())
    return images.dtype != np.uint16 and _are_bytes(images)


def as_pictures(images: np.ndarray, source: str, image_range: str | None) -> np.ndarray:
    """Return uint8, uint16 or float32, from zero to the white of that dtype."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    if image_range:
        return convert_range(images, image_range, "0->255")
    low, high = images.min(), images.max()
    if low >= 0 and high <= 1:
        return images.astype(np.float32)
    if _are_bytes(images):
        return images.astype(np.uint8)
    raise UserError(
        f"'images' in {source} runs from {low} to {high}, so black and white are unknown. "
        "Give --image-range, or save it as uint8, as uint16, or as floats from 0 to 1."
    )


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Convert pictures between grey and colour, and leave other images as they are."""
    if (images.shape[-1], channels) == (3, 1):
        return rounded_to(images.dtype, (images @ LUMA)[..., None])
    return (
        np.broadcast_to(images, (*images.shape[:3], channels)) if images.shape[-1] == 1 else images
    )


def _are_bytes(images: np.ndarray) -> bool:
    return images.min() >= 0 and images.max() <= 255 and np.array_equal(images, np.rint(images))


def _checked(images: np.ndarray, path: object) -> np.ndarray:
    shape = images.shape
    if images.ndim not in (3, 4) or images.size == 0:
        raise UserError(
            f"'images' in {path} has shape {shape}. Save it as [N, H, W] or [N, H, W, C]."
        )
    if images.ndim == 4 and (shape[1] <= 4 < shape[3] or shape[1] < shape[2] == shape[3]):
        raise UserError(
            f"'images' in {path} has shape {shape}, which looks channels-first. "
            "Save images.transpose(0, 2, 3, 1)."
        )
    if images.dtype.kind not in "biuf":
        raise UserError(f"'images' in {path} has type {images.dtype}. Save it as numbers.")
    images = images.astype(np.float32) if images.dtype.kind == "b" else images
    images = images if images.ndim == 4 else images[..., None]
    if images.dtype.kind == "f" and (
        empty := [n for n, one in enumerate(images) if not np.isfinite(one).any(axis=(0, 1)).all()]
    ):
        raise UserError(
            f"Rows {first_few(empty)} of {path} have a channel with no finite value. Fill it, or "
            "leave them out."
        )
    return images


def class_names(
    labels: np.ndarray, names: np.ndarray | None, count: int, path: object
) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"'labels' in {path} has shape {labels.shape} for {count} images. "
            "Save one number or name per image."
        )
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return classes_of(labels.astype(str).tolist(), path)
    if not (np.isfinite(labels).all() and np.array_equal(labels, np.rint(labels))):
        raise UserError(f"'labels' in {path} are not whole numbers. Mark unlabelled rows with -1.")
    if names is not None and labels.max() >= names.size:
        raise UserError(f"{path} has label {labels.max()}, but names only {names.size} 'classes'.")
    texts = None if names is None else names.ravel().astype(str)
    return [
        NO_CLASS if label < 0 else class_name(str(label if texts is None else texts[label]))
        for label in labels.astype(int)
    ]
