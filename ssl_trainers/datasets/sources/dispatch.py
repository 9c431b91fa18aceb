"""This module tells which kind of source --data names, and lists its images."""

import glob
import posixpath
from fnmatch import fnmatchcase
from pathlib import Path

from braceexpand import braceexpand

from ssl_trainers.datasets.decode.options import AUTOMATIC, ReadOptions
from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.datasets.sources.archive import (
    find_archive,
    list_archive,
    list_members,
    list_shards,
)
from ssl_trainers.datasets.sources.containers.examples import examples_in
from ssl_trainers.datasets.sources.containers.parquet_shards import list_rows
from ssl_trainers.datasets.sources.file_names import is_parquet_name, is_video_name
from ssl_trainers.datasets.sources.folder import (
    is_image_file,
    list_files,
    list_folder,
    missing_source,
    walk,
)
from ssl_trainers.datasets.sources.ignored import is_ignored_name
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, list_manifest
from ssl_trainers.datasets.sources.mask_folders import without_masks
from ssl_trainers.datasets.sources.python_data import is_items, list_items
from ssl_trainers.datasets.sources.tar import TAR_SUFFIXES
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike


def list_source(
    source: str,
    image_root: PathLike | None = None,
    with_classes: bool = True,
    reading: ReadOptions = AUTOMATIC,
) -> Listing:
    """Without `with_classes`, no column of a manifest is taken for the class.

    `reading` says what stacks hold, and which columns of a Parquet file to take.
    """
    if not source:
        raise UserError("The path of the data is empty. Name a folder or a file.")
    path = Path(source)
    if is_items(path) and path.is_file():
        return list_items(path)
    if path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
        root = Path(image_root) if image_root else None
        listing = list_manifest(path, root, with_classes, reading)
    elif (files := _list_files(path)).names and is_parquet_name(files.names[0]):
        listing = list_rows(files, source, with_classes, reading)
    else:
        listing = examples_in(files, source, reading)
    if not listing.names:
        if path.is_dir() and any(map(is_video_name, walk(path))):
            raise UserError(f"{source} holds videos, not images. Use video-speed or its runs.")
        raise UserError(
            f"{source} holds no images. Name a place with JPEG, PNG, TIFF, HEIC, DICOM, NIfTI or "
            "Parquet files."
        )
    return listing if listing.table or AS_FIRST_RELEASED.get() else without_masks(listing, source)


def _list_files(path: Path) -> Listing:
    if path.is_dir():
        listing = list_folder(path)
        # img2dataset leaves a Parquet file of notes beside each tar shard.
        if all(map(is_parquet_name, listing.names)) and (shards := _shards_in(path)):
            return list_shards(shards)
        return listing
    if is_parquet_name(path.name):
        return _parquet_files_matching(path)
    if place := find_archive(path):
        return list_archive(*place)
    if is_image_file(path):
        return list_files(path.parent, [path.name], [NO_CLASS])
    if path.exists():
        raise UserError(
            f"{path} is not a kind of data that can be read. Give a folder, a zip or tar file, "
            "a .csv manifest, or a volume, Parquet or .npz file."
        )
    if path.name.lower().endswith(TAR_SUFFIXES) and any(mark in str(path) for mark in "{*?"):
        return list_shards(_shards_matching(str(path)))
    raise missing_source(path)


def _parquet_files_matching(path: Path) -> Listing:
    """List the file, or those that the last part of `path` matches, on a disk or in an archive."""
    patterns = [glob.escape(path.name), *braceexpand(path.name, escape=False)]

    def matches(name: str) -> bool:
        is_data = not (posixpath.dirname(name) or is_ignored_name(name))
        return is_data and any(fnmatchcase(name, pattern) for pattern in patterns)

    if place := find_archive(path.parent):
        listing = list_members(*place, matches)
    else:
        names = sorted(filter(matches, (file.name for file in path.parent.glob("*"))))
        listing = list_files(path.parent, names, [NO_CLASS] * len(names))
    if not listing.names:
        raise missing_source(path)
    return listing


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
