"""Predicted masks are written as palette PNG files, with the indices or colours of training."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers.core.state.earlier_outputs import is_picture_of, signature
from ssl_trainers.core.state.output_guard import results_file
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.labels.masks import IGNORED
from ssl_trainers.datasets.sources.file_names import without_suffix
from ssl_trainers.tasks.masks.overlays import colour_table
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import atomic_path


def write_masks(
    out: Path, paths: Sequence[str], masks: Iterator[np.ndarray], data: DataInfo
) -> None:
    """Every place is checked before the first mask is computed."""
    is_ours = partial(is_picture_of, "predict", ())
    files = [results_file(out / name, "predict", (), is_ours) for name in _file_names(paths)]
    names = data.target_info["names"]
    # White masks and colours have no index that could be kept, so their classes are counted.
    are_indices = all(name.isdecimal() and int(name) < IGNORED for name in names)
    indices = np.array(list(map(int, names)) if are_indices else range(len(names)), np.uint8)
    palette = np.zeros((256, 3), np.uint8)
    palette[indices] = colour_table(data.target_info["colours"])
    for file, mask in zip(files, masks, strict=True):
        picture = Image.fromarray(mask).point([*indices.tolist(), *[0] * (256 - len(indices))])
        picture.putpalette(palette.tobytes())
        with atomic_path(file) as scratch:
            picture.save(scratch, "PNG", **signature("predict"))


def _file_names(paths: Sequence[str]) -> list[str]:
    """Return STEM.png for each image. If stems repeat, the images' folders are kept too."""
    whole = [without_suffix(posixpath.normpath(path)).split("/") for path in paths]
    shared = len(posixpath.commonprefix([parts[:-1] for parts in whole]))
    flat = [parts[-1] for parts in whole]
    nested = [
        "/".join(part for part in parts[shared:] if part not in ("", "..")) for parts in whole
    ]
    for stems in (flat, nested):
        owners = defaultdict(set)
        for stem, path in zip(stems, paths, strict=True):
            owners[stem.casefold()].add(path)  # Some disks ignore the case.
        if not (clashes := [sorted(own) for own in owners.values() if len(own) > 1]):
            return [f"{stem}.png" for stem in stems]
    raise UserError(f"{' and '.join(clashes[0])} would get masks of one name. Rename one.")
