"""A folder is searched for files to any depth, through links too."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ssl_trainers.datasets.decode.formats.registry import START_BYTES
from ssl_trainers.datasets.sources.class_names import classes_from_folders
from ssl_trainers.datasets.sources.containers.parquet_shards import shards_or_images
from ssl_trainers.datasets.sources.file_names import images_among
from ssl_trainers.datasets.sources.ignored import FileFilter, without_thumbnails
from ssl_trainers.datasets.sources.listing import Listing, file_stamp
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import digest


def list_folder(root: Path) -> Listing:
    """List the images, volumes or Parquet files."""
    files = find_files(root)
    images = without_thumbnails(images_among(files, partial(_start_of, root)), str(root))
    names = shards_or_images(files, images, str(root))
    return list_files(root, names, classes_from_folders(names, str(root), archive=False))


def images_under(root: Path) -> list[str]:
    return images_among(walk(root), partial(_start_of, root))


def is_image_file(path: Path) -> bool:
    return path.is_file() and bool(images_among([path.name], partial(_start_of, path.parent)))


def find_files(root: Path) -> list[str]:
    """Return the sorted relative paths of the files, and report what is left out."""
    names = sorted(_file_names(file_filter := FileFilter(str(root)), str(root), "", ()))
    file_filter.report()
    return names


def walk(root: Path) -> Iterator[str]:
    """Yield the paths that `find_files` returns, unsorted and without a report."""
    return _file_names(FileFilter(str(root)), str(root), "", ())


def missing_source(path: Path) -> UserError:
    if path.is_symlink():
        return UserError(f"{path} is a link to {path.readlink()}, which is not there. Repair it.")
    return UserError(f"{path} does not exist. Check the path.")


def list_files(root: Path, names: list[str], classes: list[str]) -> Listing:
    base = root.resolve()
    return Listing(
        names,
        classes,
        read=lambda position: (base / names[position]).read_bytes(),
        stamp=digest(file_stamp(os.path.join(base, name)) for name in names),
        folder=base,
    )


def _start_of(root: Path, name: str) -> bytes | None:
    if not os.path.isfile(path := root / name):  # Opening a pipe would wait for ever.
        return b""
    try:
        with path.open("rb") as file:
            return file.read(START_BYTES)
    except OSError:
        return None


def _file_names(
    file_filter: FileFilter, folder: str, prefix: str, ancestors: tuple[str, ...]
) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    try:
        with os.scandir(folder) as scanned:
            entries = {entry.name: entry for entry in scanned}
    except OSError as error:
        raise UserError(
            f"{folder} cannot be listed ({error.strerror}). Allow reading it."
        ) from None
    for name in file_filter.wanted(prefix, entries, lambda name: Path(folder, name).read_bytes()):
        if (entry := entries[name]).is_symlink() and not os.path.exists(entry):
            file_filter.note_broken_link(prefix + name, os.readlink(entry))
            yield prefix + name
        elif entry.is_dir():
            yield from _file_names(file_filter, entry.path, f"{prefix}{name}/", (*ancestors, real))
        else:
            yield prefix + name
