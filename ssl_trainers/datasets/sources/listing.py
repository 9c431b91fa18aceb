"""A listing is what every source of files comes down to: names, classes and a way to read."""

import io
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from ssl_trainers.datasets.decode.pictures import DecodeError, Region
from ssl_trainers.datasets.sources.table import Table
from ssl_trainers.utils.errors import DataChanged
from ssl_trainers.utils.keys import digest

NO_CLASS = ""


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

    def open(self, row: int) -> IO[bytes]:
        try:
            if self.folder:
                return self.path(row).open("rb")
            return io.BytesIO(self.read(row))
        except MemoryError:  # the machine's fault, not the file's
            raise
        except Exception as error:  # a damaged or encrypted zip member is no OSError
            raise DecodeError(getattr(error, "strerror", None) or str(error)) from error

    def path(self, row: int) -> Path:
        assert self.folder, "only plain files have paths"
        return self.folder / self.names[row]

    def subset(self, rows: Sequence[int]) -> "Listing":
        names, classes = ([values[row] for row in rows] for values in (self.names, self.classes))
        stamp = digest([self.stamp, *rows])
        own = Listing(names, classes, lambda row: self.read(rows[row]), stamp, folder=self.folder)
        table = self.table and self.table.subset(rows)
        return replace(
            own, table=table, image_root=self.image_root, masks=self.masks, is_excerpt=True
        )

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
