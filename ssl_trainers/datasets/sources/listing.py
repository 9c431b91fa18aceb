"""A listing is what every source of files comes down to: names, classes and a way to read."""

import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.pictures import DecodeError, ImageHeader, Region
from ssl_trainers.datasets.sources.table import Table
from ssl_trainers.utils.errors import DataChanged, UserError
from ssl_trainers.utils.keys import digest

NO_CLASS = ""
VOLUME = "volume"  # the kind of group that every split keeps whole
Place = tuple[Path, str]  # a file on the disk, and the member of it if it is an archive


@dataclass(frozen=True)
class Listing:
    names: Sequence[str]  # relative to the source, with forward slashes
    classes: Sequence[str]  # one per name
    read: Callable[[int], bytes]  # by position; called from several threads
    stamp: str  # changes whenever a file does, and needs no file to be read
    regions: Sequence[Region] = ()  # if there are any, each image is that part of its file
    folder: Path | None = None  # where the names start, if they are plain files
    table: Table | None = None  # of a manifest, with a record for each name
    image_root: Path | None = None  # where a manifest's paths start, if not beside it
    masks: "Masks | None" = None  # if they lie in a folder beside the images
    is_excerpt: bool = False  # whether some of the source's examples were left out
    # These say, by position, where a member of an archive is, how a slice or a row of a file is
    # opened, and what its header is if that is known.
    locate: Callable[[int], Place] | None = None
    opener: Callable[[int], IO[bytes]] | None = None
    known_header: Callable[[int], ImageHeader | None] | None = None
    # For each kind, such as patient, every name has a key, or "". No key is ever shown or stored.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    remarks: Sequence[tuple[int, str]] = ()  # to be logged, at these levels, when it is read

    def open(self, row: int) -> IO[bytes]:
        try:
            if self.opener:
                return self.opener(row)
            if self.folder:
                return self.path(row).open("rb")
            return io.BytesIO(self.read(row))
        except (DecodeError, UserError, MemoryError):  # The last two are not the file's fault.
            raise
        except Exception as error:  # a damaged or encrypted zip member is no OSError
            raise DecodeError(getattr(error, "strerror", None) or str(error)) from error

    def path(self, row: int) -> Path:
        assert self.folder, "only plain files have paths"
        return self.folder / self.names[row]

    def place(self, row: int) -> Place:
        return self.locate(row) if self.locate else (Path(os.path.realpath(self.path(row))), "")

    def subset(self, rows: Sequence[int]) -> "Listing":
        def picked(values: Sequence[str]) -> list[str]:
            return [values[row] for row in rows]

        def renumbered(by_row: Callable[[int], Any] | None) -> Any:
            return by_row and (lambda row: by_row(rows[row]))

        return Listing(
            picked(self.names),
            picked(self.classes),
            renumbered(self.read),
            digest([self.stamp, *rows]),
            folder=self.folder,
            table=self.table and self.table.subset(rows),
            image_root=self.image_root,
            masks=self.masks,
            is_excerpt=True,
            locate=renumbered(self.locate),
            opener=renumbered(self.opener),
            known_header=renumbered(self.known_header),
            groups={kind: picked(keys) for kind, keys in self.groups.items()},
            remarks=self.remarks,
        )

    def group_numbers(self, kind: str) -> np.ndarray | None:
        """Number each name's group by its first row. A name without one is a group by itself."""
        if kind not in self.groups:
            return None
        first: dict[str, int] = {}
        keys = enumerate(self.groups[kind])
        return np.array([first.setdefault(key, row) if key else row for row, key in keys])

    def changed(self, row: int, error: DecodeError) -> DataChanged:
        return DataChanged(
            f"{self.names[row]} changed while it was in use ({error}). "
            "Put the file back, then give the same command again."
        )

    def region(self, row: int) -> Region | None:
        return self.regions[row] if self.regions else None


class Masks(NamedTuple):
    files: Listing
    rows: Mapping[str, int]  # in `files`, by the name of each image that has a mask


def file_checksum(file: IO[bytes], checksum: int = 0) -> int:
    """Return the CRC-32 of a whole file, continuing from that of any files before it."""
    file.seek(0)
    while block := file.read(1 << 16):
        checksum = zlib.crc32(block, checksum)
    return checksum


def file_stamp(path: str | Path) -> str:
    try:
        status = Path(path).stat()
    except OSError:
        return f"{path} unreadable"
    # The change time catches a replacement that kept the size and the modification time.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
