"""A folder, searched to any depth."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ssl_trainers.datasets.listing import (
    Listing,
    classes_from_folders,
    digest,
    file_stamp,
    images_among,
    is_clutter,
)
from ssl_trainers.errors import UserError


def list_folder(root: Path) -> Listing:
    names = images_among(walk(root))
    return list_files(root, names, classes_from_folders(names, str(root), archive=False))


def find_files(root: Path, is_wanted: Callable[[str], bool]) -> list[str]:
    """Relative paths, sorted."""
    return sorted(filter(is_wanted, walk(root)))


def walk(root: Path) -> Iterator[str]:
    return _file_names(str(root), "", ())


def list_files(root: Path, names: list[str], classes: list[str]) -> Listing:
    base = root.resolve()
    return Listing(
        names,
        classes,
        read=lambda position: (base / names[position]).read_bytes(),
        stamp=digest(file_stamp(os.path.join(base, name)) for name in names),
        folder=base,
    )


def _file_names(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if not entry.is_dir():
                    yield prefix + entry.name
                elif not _is_run_folder(entry.path):
                    yield from _file_names(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
    except PermissionError as error:
        raise UserError(
            f"{folder} cannot be listed ({error.strerror}). Allow reading it."
        ) from None


def _is_run_folder(folder: str) -> bool:
    """A run kept inside its own data folder must not train on its montages."""
    return os.path.isfile(f"{folder}/config.yaml") and os.path.isdir(f"{folder}/checkpoints")
