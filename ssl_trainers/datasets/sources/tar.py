"""A tar file is checked to its end and indexed once, and the index is kept in the cache."""

import bz2
import gzip
import json
import lzma
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ssl_trainers.datasets.cache.entries import cached_entry
from ssl_trainers.datasets.sources.listing import file_stamp
from ssl_trainers.datasets.sources.members import Members, damaged, member_name, refuse_bomb
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
}
TAR_SUFFIXES = (".tar", *_DECOMPRESSORS)
_INDEX = "index.json"
_DAMAGE = (tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)
_USUAL_PADDING = 2 * tarfile.BLOCKSIZE + tarfile.RECORDSIZE  # bytes after the last member
_BLOCK = 1 << 20


def tar_members(path: Path) -> Members:
    lowered = path.name.lower()
    decompress = next((d for end, d in _DECOMPRESSORS.items() if lowered.endswith(end)), None)

    def plain_tar(entry: Path) -> Path:
        return entry / "plain.tar" if decompress else path

    def build(entry: Path) -> None:
        try:
            if decompress:  # a compressed stream cannot seek, and shuffling must
                with decompress(path) as packed, plain_tar(entry).open("wb") as plain:
                    while block := packed.read(_BLOCK):
                        plain.write(block)
                        refuse_bomb(path, plain.tell())
            (entry / _INDEX).write_text(json.dumps(_scan(plain_tar(entry), path)))
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None):  # gzip and bz2 report damage without a number
                raise
            raise damaged(path, error) from None

    entry = cached_entry(["tar", path.resolve()], f"{_INDEX} {file_stamp(path.resolve())}", build)
    index, tar = json.loads((entry / _INDEX).read_text()), plain_tar(entry)
    if index["padding"] > _USUAL_PADDING:
        log.warning(
            f"{path} ends in {index['padding']:,} zero bytes. Unless it was written with large "
            "blocks, it is an unfinished copy that lacks files: copy or download it again."
        )

    def read(name: str, most: int) -> bytes:
        offset, size = index["files"][name]
        with tar.open("rb") as file:
            file.seek(offset)
            return file.read(size if most < 0 else min(size, most))

    sizes = {name: size for name, (_, size) in index["files"].items()}
    return Members(path, sizes, index["links"], index["folders"], read, index["labels"])


def _scan(tar: Path, origin: Path) -> dict[str, Any]:
    """Index the members. Of several with one name the last counts, as it does on unpacking."""
    found: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(tar, "r:") as archive:
        for info in archive:
            if info.issparse():
                raise UserError(f"{info.name} in {origin} is stored sparse. Unpack the archive.")
            # A hard link is a repeated file, which tar stores once.
            first = found.get(member_name(info.linkname), info) if info.islnk() else info
            found[member_name(info.name)] = first
        files = {name: info for name, info in found.items() if info.isfile()}
        labels = {
            name: text.read(_BLOCK).decode("utf-8-sig", "replace").strip()
            for name, info in files.items()
            if name.endswith(".cls") and (text := archive.extractfile(info))
        }
        padding = _padding(tar, archive.offset)
    links = {name: info.linkname for name, info in found.items() if info.issym()}
    links |= {name: f"/{info.linkname}" for name, info in found.items() if info.islnk()}  # broken
    return {
        "files": {name: (info.offset_data, info.size) for name, info in files.items()},
        "links": links,
        "folders": [name for name, info in found.items() if info.isdir()],
        "labels": labels,
        "padding": padding,
    }


def _padding(tar: Path, end: int) -> int:
    """Count the zeros that close a tar. tarfile takes any missing or damaged header for the end."""
    with tar.open("rb") as file:
        file.seek(end)
        while block := file.read(_BLOCK):
            if block.strip(b"\0"):
                raise tarfile.ReadError(
                    f"it is cut, damaged or joined to another after byte {end:,}"
                )
        if (padding := file.tell() - end) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it stops without the zeros that end a tar")
        return padding
