"""An .npz file with `images` and, optionally, `labels` and `classes`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers.datasets.decode import Size, fit
from ssl_trainers.datasets.listing import NO_CLASS, class_name
from ssl_trainers.errors import UserError, first_few

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as Pillow converts files


def read_npz(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the images [N, H, W, C] as uint8, uint16 or float32, and a class for each."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        with np.lib.npyio.NpzFile(path, allow_pickle=False) as file:  # type: ignore[arg-type]
            keys = list(file)
            arrays = {key: file[key] for key in ("images", "labels", "classes") if key in keys}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Save arrays of numbers or text with numpy.savez."
        ) from None
    if "images" not in arrays:
        raise UserError(f"{path} holds {first_few(keys) or 'nothing'}. Name the pixels 'images'.")
    images = _storable(_channels_last(arrays["images"], path), path)
    if "labels" not in arrays:
        return images, [NO_CLASS] * len(images)
    return images, _classes(arrays["labels"], arrays.get("classes"), len(images), path)


def reshaped(
    images: np.ndarray, size: Size, channels: int, source: str, stretch: bool = False
) -> np.ndarray:
    """Scale and crop as files are, and convert between grey and colour."""
    dtype = images.dtype
    if (images.shape[-1], channels) == (3, 1):
        images = _as(dtype, (images @ LUMA)[..., None])
    elif images.shape[-1] not in (1, channels):
        raise UserError(f"{source} has {images.shape[-1]} channels, but the run takes {channels}.")
    if images.shape[1:3] != size:
        fitted = np.empty((len(images), *size, images.shape[-1]), dtype)
        for row, channel in np.ndindex(len(images), images.shape[-1]):
            plane = Image.fromarray(images[row, ..., channel].astype(np.float32))
            fitted[row, ..., channel] = _as(dtype, np.asarray(fit(plane, size, stretch)))
        images = fitted
    return np.broadcast_to(images, (len(images), *size, channels))


def _as(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _channels_last(images: np.ndarray, path: Path) -> np.ndarray:
    if images.ndim not in (3, 4) or images.size == 0:
        raise UserError(
            f"'images' in {path} has shape {images.shape}. Save it as [N, H, W] or [N, H, W, C]."
        )
    if images.ndim == 4 and images.shape[1] <= 4 < images.shape[3]:
        raise UserError(
            f"'images' in {path} has shape {images.shape}, which looks channels-first. "
            "Save images.transpose(0, 2, 3, 1)."
        )
    return images if images.ndim == 4 else images[..., None]


def _storable(images: np.ndarray, path: Path) -> np.ndarray:
    if images.dtype in (np.uint8, np.uint16):
        return images
    if images.dtype.kind not in "biuf":
        raise UserError(f"'images' in {path} has type {images.dtype}. Save it as uint8.")
    low, high = images.min(), images.max()
    if low >= 0 and high <= 1:
        return images.astype(np.float32)
    if low >= 0 and high <= 255 and np.array_equal(images, np.rint(images)):
        return images.astype(np.uint8)
    raise UserError(
        f"'images' in {path} runs from {low} to {high}, so black and white are unknown. "
        "Save it as uint8, as uint16, or as finite floats from 0 to 1."
    )


def _classes(labels: np.ndarray, names: np.ndarray | None, count: int, path: Path) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"'labels' in {path} has shape {labels.shape} for {count} images. "
            "Save one number or name per image."
        )
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return [class_name(str(label)) for label in labels.astype(str)]
    if not (np.isfinite(labels).all() and np.array_equal(labels, np.rint(labels))):
        raise UserError(f"'labels' in {path} are not whole numbers. Mark unlabelled rows with -1.")
    if names is not None and labels.max() >= names.size:
        raise UserError(f"{path} has label {labels.max()}, but names only {names.size} 'classes'.")
    texts = None if names is None else names.ravel().astype(str)
    return [
        NO_CLASS if label < 0 else class_name(str(label if texts is None else texts[label]))
        for label in labels.astype(int)
    ]
