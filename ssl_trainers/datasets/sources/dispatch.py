"""This module tells which kind of source --data names, and lists its images."""

import glob
from pathlib import Path

from braceexpand import braceexpand

from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.datasets.sources.archive import find_archive, list_archive, list_shards
from ssl_trainers.datasets.sources.file_names import IMAGE_SUFFIXES, is_video_name
from ssl_trainers.datasets.sources.folder import list_folder, missing_source, walk
from ssl_trainers.datasets.sources.ignored import is_ignored_name
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, list_manifest
from ssl_trainers.datasets.sources.mask_folders import without_masks
from ssl_trainers.datasets.sources.python_data import is_items, list_items
from ssl_trainers.datasets.sources.tar import TAR_SUFFIXES
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike


def list_source(
    source: str, image_root: PathLike | None = None, with_classes: bool = True
) -> Listing:
    """Without `with_classes`, no column of a manifest is taken for the class."""
    if not source:
        raise UserError("The path of the data is empty. Name a folder or a file.")
    listing = _list(Path(source), Path(image_root) if image_root else None, with_classes)
    if not listing.names:
        if Path(source).is_dir() and any(map(is_video_name, walk(Path(source)))):
            raise UserError(f"{source} holds videos, not images. Use video-speed or its runs.")
        raise UserError(
            f"{source} holds no images. Name a place with {first_few(IMAGE_SUFFIXES, 8)} files."
        )
    return listing if listing.table or AS_FIRST_RELEASED.get() else without_masks(listing, source)


def _list(path: Path, image_root: Path | None, with_classes: bool) -> Listing:
    if path.is_dir():
        listing = list_folder(path)
        if not listing.names and (shards := _shards_in(path)):
            return list_shards(shards)
        return listing
    if is_items(path) and path.is_file():
        return list_items(path)
    if place := find_archive(path):
        return list_archive(*place)
    if path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
        return list_manifest(path, image_root, with_classes)
    if path.exists():
        raise UserError(
            f"{path} is not a kind of data that can be read. Give a folder, a zip or tar file, "
            "a .csv manifest or an .npz file."
        )
    if path.name.lower().endswith(TAR_SUFFIXES) and any(mark in str(path) for mark in "{*?"):
        return list_shards(_shards_matching(str(path)))
    raise missing_source(path)


def _shards_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().endswith(TAR_SUFFIXES) and not is_ignored_name(path.name)
    )


def _shards_matching(pattern: str) -> list[Path]:
    shards: list[Path] = []
    for expanded in braceexpand(pattern):
        if not (matches := sorted(glob.glob(expanded))):
            raise UserError(f"No shard is called {expanded}. Check the pattern {pattern}.")
        shards += map(Path, matches)
    return shards
