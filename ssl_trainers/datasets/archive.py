"""Zip files, tar files and WebDataset-style shards, read in place: no member is ever extracted."""

import bz2
import gzip
import json
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.datasets.cache import cached_entry
from ssl_trainers.datasets.listing import (
    NO_CLASS,
    Listing,
    class_name,
    classes_from_folders,
    digest,
    file_stamp,
    images_among,
    is_array_name,
    is_clutter,
    is_image_name,
    refuse_mixed_splits,
)
from ssl_trainers.errors import UserError

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
}
TAR_SUFFIXES = (".tar", *_DECOMPRESSORS)
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
MAX_MEMBER_BYTES = 2_000_000_000
MAX_EXPANSION, _ALWAYS_UNPACKED = 100, 1_000_000_000  # times an archive's size; bytes
_UTF8_NAME = 0x800  # a flag of a zip member
_DAMAGE = (
    tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError,
)  # fmt: skip


class _Member(NamedTuple):
    name: str
    offset: int  # bytes into the uncompressed tar
    size: int
    label: str  # the text of the sample's .cls member, if it has one


def find_archive(path: Path) -> tuple[Path, str] | None:
    """The archive that `path` is or leads into, and the folder inside it ('' for all)."""
    for candidate in (path, *path.parents):
        if candidate.is_file() and candidate.name.lower().endswith(ARCHIVE_SUFFIXES):
            return candidate, "/".join(path.relative_to(candidate).parts)
    return None


def refuse_bomb(path: Path, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, MAX_EXPANSION * path.stat().st_size):
        raise UserError(
            f"{path} unpacks to more than {_ALWAYS_UNPACKED / 1e9:g} GB and {MAX_EXPANSION} times "
            "its size, which is past the limit. If you trust it, save it without compression."
        )


def list_archive(path: Path, inner: str) -> Listing:
    members = list_members(path, inner)
    source = posixpath.join(str(path), inner)
    by_folder = classes_from_folders(members.names, source, archive=not inner)
    return members if any(members.classes) else replace(members, classes=by_folder)


def list_members(path: Path, inner: str) -> Listing:
    """The images under the folder `inner`, with no classes but those of .cls members."""
    prefix = f"{inner}/" if inner else ""
    stamp = digest([file_stamp(path.resolve()), inner])
    if path.name.lower().endswith(".zip"):
        return _list_zip(path, prefix, stamp)
    tar, members = _index_tar(path)
    members = _images_under(prefix, members)
    names = [member.name.removeprefix(prefix) for member in members]
    classes = [class_name(member.label) for member in members]
    return Listing(names, classes, lambda position: _read(tar, members[position]), stamp)


def list_shards(paths: Sequence[Path]) -> Listing:
    """List tar shards, in which `key.cls` holds the class of `key.jpg`."""
    splits = {re.split(r"[-_.\d]", path.name)[0] for path in paths}
    refuse_mixed_splits(splits, str(paths[0].parent), suffix="*.tar")
    names: list[str] = []
    tars: list[Path] = []
    members: list[_Member] = []
    for path in paths:
        tar, found = _index_tar(path)
        found = _images_under("", found)
        names += [f"{path.name}/{member.name}" for member in found]
        tars += [tar] * len(found)
        members += found
    if any(member.label for member in members):
        classes = [class_name(member.label) for member in members]
    else:
        inside = [member.name for member in members]
        classes = classes_from_folders(inside, str(paths[0]), archive=True)
    stamp = digest(file_stamp(path.resolve()) for path in paths)
    return Listing(names, classes, lambda position: _read(tars[position], members[position]), stamp)


def _list_zip(path: Path, prefix: str, stamp: str) -> Listing:
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    refuse_bomb(path, sum(info.file_size for info in archive.infolist()))
    members = {_member_name(_zip_name(info)): info for info in archive.infolist()}
    names = images_among(
        name.removeprefix(prefix)
        for name, info in members.items()
        if name.startswith(prefix) and _is_image(name) and not info.is_dir()
    )
    for name in names:
        _refuse_large_member(path, name, members[prefix + name].file_size)
    return Listing(
        names,
        [NO_CLASS] * len(names),
        lambda position: archive.read(members[prefix + names[position]]),
        stamp,
    )


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without the flag that says so, and Python then reads code page 437."""
    with suppress(UnicodeError):
        if not info.flag_bits & _UTF8_NAME:
            return info.filename.encode("cp437").decode()
    return info.filename


def _refuse_large_member(path: Path, name: str, size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise UserError(
            f"{name} in {path} is past the limit of {MAX_MEMBER_BYTES / 1e9:g} GB for a file in an "
            "archive. Unpack it, and name the folder."
        )


def _images_under(prefix: str, members: list[_Member]) -> list[_Member]:
    by_name = {member.name: member for member in members if member.name.startswith(prefix)}
    return [by_name[name] for name in images_among(by_name)]


def _index_tar(path: Path) -> tuple[Path, list[_Member]]:
    """A tar that can be read at any offset, and its images in order of name."""
    lowered = path.name.lower()
    decompress = next((d for end, d in _DECOMPRESSORS.items() if lowered.endswith(end)), None)

    def plain_tar(entry: Path) -> Path:
        return entry / "plain.tar" if decompress else path

    def build(entry: Path) -> None:
        try:
            if decompress:  # a compressed stream cannot seek, and shuffling must
                with decompress(path) as packed, plain_tar(entry).open("wb") as plain:
                    while block := packed.read(1 << 20):
                        plain.write(block)
                        refuse_bomb(path, plain.tell())
            members = _scan_tar(plain_tar(entry))
            for member in members:
                _refuse_large_member(path, member.name, member.size)
            (entry / "members.json").write_text(json.dumps(members))
        except _DAMAGE as error:
            raise _damaged(path, error) from None

    entry = cached_entry(["tar", path.resolve()], file_stamp(path.resolve()), build)
    rows = json.loads((entry / "members.json").read_text())
    return plain_tar(entry), [_Member(*row) for row in rows]


def _scan_tar(path: Path) -> list[_Member]:
    images: dict[str, tarfile.TarInfo] = {}
    labels: dict[tuple[str, str], str] = {}
    with tarfile.open(path, "r:") as archive:
        for info in archive:
            name = _member_name(info.name)
            if info.islnk() and _member_name(info.linkname) in images:
                info = images[_member_name(info.linkname)]  # tar stores a repeated file once
            if info.isfile() and _is_image(name):
                images[name] = info
            elif name.endswith(".cls") and info.isfile() and (text := archive.extractfile(info)):
                labels[_sample_key(name)] = text.read().decode("utf-8-sig", "replace").strip()
    return [
        _Member(name, info.offset_data, info.size, labels.get(_sample_key(name), NO_CLASS))
        for name, info in sorted(images.items())
    ]


def _read(tar: Path, member: _Member) -> bytes:
    with tar.open("rb") as file:
        file.seek(member.offset)
        return file.read(member.size)


def _member_name(stored: str) -> str:
    return posixpath.normpath("/" + stored.replace("\\", "/")).lstrip("/")


def _is_image(name: str) -> bool:
    is_wanted = is_image_name(name) or is_array_name(name)
    return is_wanted and not any(map(is_clutter, name.split("/")))


def _sample_key(name: str) -> tuple[str, str]:
    """WebDataset groups members by their path up to the first dot of the file name."""
    folder, file = posixpath.split(name)
    return folder, file.partition(".")[0]


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is not a whole archive ({error}). Copy or download it again.")
