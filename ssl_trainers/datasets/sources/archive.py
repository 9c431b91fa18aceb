"""Zip files, tar files and WebDataset shards are read in place, so no member is extracted."""

import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ssl_trainers.datasets.decode.formats.registry import START_BYTES
from ssl_trainers.datasets.sources.class_names import (
    classes_from_folders,
    classes_of,
    refuse_mixed_splits,
)
from ssl_trainers.datasets.sources.containers.parquet_shards import shards_or_images
from ssl_trainers.datasets.sources.file_names import images_among
from ssl_trainers.datasets.sources.ignored import FileFilter, without_thumbnails
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing, file_stamp
from ssl_trainers.datasets.sources.members import Members, damaged, member_name, refuse_bomb
from ssl_trainers.datasets.sources.tar import TAR_SUFFIXES, tar_members
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import digest

ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
MAX_MEMBER_BYTES = 2_000_000_000
_UTF8_NAME = 0x800  # a flag of a zip member
_LONGEST_LINK = 4096  # bytes


class _Example(NamedTuple):
    name: str
    archive: Members
    member: str
    label: str  # the text of the sample's .cls member, if it has one


def find_archive(path: Path) -> tuple[Path, str] | None:
    """Return the archive that `path` is or leads into, and the folder inside it ('' for all)."""
    for candidate in (path, *path.parents):
        if candidate.is_file() and candidate.name.lower().endswith(ARCHIVE_SUFFIXES):
            return candidate, "/".join(path.relative_to(candidate).parts)
    return None


def list_archive(path: Path, inner: str) -> Listing:
    source = posixpath.join(str(path), inner)
    images = _examples(_open(path), inner)
    names = [image.name for image in images]
    by_folder = classes_from_folders(names, source, archive=not inner)
    return _listing([path], inner, images, names, _cls_file_classes(images, source) or by_folder)


def list_members(path: Path, inner: str, wanted: Callable[[str], bool]) -> Listing:
    """List the `wanted` files under the folder `inner`, ignored or not, and without classes."""
    archive = _open(path)
    files = archive.under(inner, None)
    names = sorted(filter(wanted, files))
    images = [_Example(name, archive, files[name], NO_CLASS) for name in names]
    return _listing([path], inner, images, names, [NO_CLASS] * len(names))


def images_by_folder(path: Path, inner: str, folders: Iterable[str]) -> dict[str, list[str]]:
    """Return the images under each of the `folders`, whose paths start at `inner`."""
    archive = _open(path)
    files = {one: archive.under(posixpath.join(inner, one), FileFilter(one)) for one in folders}
    return {folder: _images_among(archive, found) for folder, found in files.items()}


def list_shards(paths: Sequence[Path]) -> Listing:
    """List tar shards, in which `key.cls` holds the class of `key.jpg`."""
    splits = {re.split(r"[-_.\d]", path.name)[0] for path in paths}
    refuse_mixed_splits(splits, str(paths[0].parent), suffix="*.tar")
    images = [image for path in paths for image in _examples(_open(path), "")]
    classes = _cls_file_classes(images, paths[0].parent) or classes_from_folders(
        [image.name for image in images], str(paths[0]), archive=True
    )
    names = [f"{image.archive.path.name}/{image.name}" for image in images]
    return _listing(paths, "", images, names, classes)


def _examples(archive: Members, inner: str) -> list[_Example]:
    file_filter = FileFilter(posixpath.join(str(archive.path), inner).rstrip("/"))
    files = archive.under(inner, file_filter)
    file_filter.report()
    labels = {
        _sample_key(name): archive.labels[member]
        for name, member in files.items()
        if member in archive.labels
    }
    images = without_thumbnails(_images_among(archive, files), file_filter.source)
    return [
        _Example(name, archive, files[name], labels.get(_sample_key(name), NO_CLASS))
        for name in shards_or_images(list(files), images, file_filter.source)
    ]


def _images_among(archive: Members, files: dict[str, str]) -> list[str]:
    def start_of(name: str) -> bytes | None:
        with suppress(OSError):
            return archive.read(files[name], START_BYTES)
        return None

    return images_among(files, start_of)


def _cls_file_classes(images: Sequence[_Example], source: object) -> list[str] | None:
    labels = [image.label for image in images]
    return classes_of(labels, source) if any(labels) else None


def _listing(
    paths: Sequence[Path], inner: str, images: list[_Example], names: list[str], classes: list[str]
) -> Listing:
    for image in images:
        if image.archive.sizes.get(image.member, 0) > MAX_MEMBER_BYTES:
            raise UserError(
                f"{image.name} in {image.archive.path} is past the limit of "
                f"{MAX_MEMBER_BYTES / 1e9:g} GB for a file in an archive. Unpack it, and name the "
                "folder."
            )
    stamp = digest([*(file_stamp(path.resolve()) for path in paths), inner, *names])
    return Listing(
        names,
        classes,
        lambda row: images[row].archive.read(images[row].member),
        stamp,
        locate=lambda row: (images[row].archive.path.resolve(), images[row].member),
    )


def _open(path: Path) -> Members:
    if not os.access(path, os.R_OK):
        raise UserError(f"{path} cannot be read. Check that it is there, and allow reading it.")
    return _zip_members(path) if path.name.lower().endswith(".zip") else tar_members(path)


def _zip_members(path: Path) -> Members:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise damaged(path, error) from None
    refuse_bomb(path, sum(info.file_size for info in archive.infolist()))
    found = {member_name(_zip_name(info)): info for info in archive.infolist()}

    def read(name: str, most: int = -1) -> bytes:
        try:
            with archive.open(found[name]) as member:
                return member.read(most)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(str(error)) from error  # the member is damaged or encrypted

    folders = {name for name, info in found.items() if info.filename.endswith(("/", "\\"))}
    links = {}
    for name, info in found.items():
        if stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _LONGEST_LINK:
            with suppress(OSError):  # then it stays a file, which cannot be read either
                links[name] = os.fsdecode(read(name))
    sizes = {n: info.file_size for n, info in found.items() if n not in folders and n not in links}
    return Members(path, sizes, links, folders, read)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Decode a name that macOS wrote as UTF-8 without the flag, and Python read as cp437."""
    with suppress(UnicodeError):
        if not info.flag_bits & _UTF8_NAME:
            return info.filename.encode("cp437").decode()
    return info.filename


def _sample_key(name: str) -> tuple[str, str]:
    """Return the path up to the first dot of the file name, by which WebDataset groups members."""
    folder, file = posixpath.split(name)
    return folder, file.partition(".")[0]
