"""What every source of image files comes down to: names, classes and a way to read bytes."""

import io
import posixpath
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ssl_trainers.datasets.decode.pillow import Region, UnreadableImage
from ssl_trainers.utils.errors import UserError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp",
    ".avif", ".ppm", ".pgm", ".pbm",
    ".heic", ".heif", ".jxl",  # Pillow cannot read these; listed, they are named as skipped
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".avi", ".webm", ".mkv", ".mpg", ".mpeg", ".m4v", ".mts", ".m2ts", ".3gp",
)  # fmt: skip
NO_CLASS = ""

_CLUTTER = re.compile(
    r"__MACOSX|Network Trash Folder|Temporary Items|TheVolumeSettingsFolder"  # macOS
    r"|\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.\d{3}"  # Windows
    r"|AlbumArt(Small|_\{.*\}_(Small|Large))\.jpg"  # Windows Media Player
    r"|@eaDir|@tmp|@Recycle|@Recently-Snapshot|@__thumb|@Transcode"  # Synology and QNAP
    r"|#recycle|[#~]snapshot|lost\+found|__pycache__|_vti_cnf"  # file servers and tools
    r"|.*\.lrdata|CaptureOne",  # the previews of photo editors
    re.IGNORECASE,
)
_TRAINING_SPLIT = re.compile(r"train(ing)?[-_ ]?(set|data|images|\d*)", re.IGNORECASE)
_HELD_OUT_SPLIT = re.compile(
    r"(val|valid|validation|test|testing)[-_ ]?(set|data|images|\d*)", re.IGNORECASE
)


@dataclass(frozen=True)
class Listing:
    names: Sequence[str]  # relative to the source, with forward slashes
    classes: Sequence[str]  # one per name
    read: Callable[[int], bytes]  # by position; called from several threads
    stamp: str  # changes whenever a file does, and needs no file to be read
    regions: Sequence[Region] = ()  # if there are any, each image is that part of its file
    folder: Path | None = None  # where the names start, if they are plain files

    def open(self, row: int) -> IO[bytes]:
        try:
            if self.folder:
                return (self.folder / self.names[row]).open("rb")
            return io.BytesIO(self.read(row))
        except MemoryError:  # the machine's fault, not the file's
            raise
        except Exception as error:  # a damaged or encrypted zip member is no OSError
            raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error

    def region(self, row: int) -> Region | None:
        return self.regions[row] if self.regions else None


def is_clutter(component: str) -> bool:
    """Hidden files and folders, and what other software keeps among pictures."""
    return component.startswith(".") or bool(_CLUTTER.fullmatch(component))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_array_name(name: str) -> bool:
    return name.lower().endswith(".npy")


def images_among(names: Iterable[str]) -> list[str]:
    """Arrays count only where there are no images, beside which they hold labels or the like."""
    names = sorted(names)
    return list(filter(is_image_name, names)) or list(filter(is_array_name, names))


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def file_stamp(path: str | Path) -> str:
    try:
        status = Path(path).stat()
    except OSError:
        return f"{path} unreadable"
    # The change time catches a replacement that kept the size and the modification time.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def class_name(text: str) -> str:
    """One spelling for accents, which macOS stores decomposed, and one string per class."""
    return sys.intern(unicodedata.normalize("NFC", text))


def classes_from_folders(names: Sequence[str], source: str, *, archive: bool) -> list[str]:
    """A file's class is its folder's path, less a top folder that merely wraps the classes."""
    folders = {posixpath.dirname(name) for name in names}
    _refuse_pooled_splits(folders, source)
    tops = {folder.partition("/")[0] for folder in folders}
    wrapper = ""
    if len(tops) == 1 and any("/" in folder for folder in folders):
        (top,) = tops
        if archive or _TRAINING_SPLIT.fullmatch(top) or _HELD_OUT_SPLIT.fullmatch(top):
            wrapper = top
    classes = {folder: class_name(folder.removeprefix(wrapper).lstrip("/")) for folder in folders}
    return [classes[posixpath.dirname(name)] for name in names]


def _refuse_pooled_splits(folders: Iterable[str], source: str) -> None:
    children: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        components = folder.split("/")
        for depth, component in enumerate(components):
            children["/".join(components[:depth])].add(component)
    for parent, names in sorted(children.items()):
        refuse_mixed_splits(names, posixpath.join(source, parent))


def refuse_mixed_splits(names: Iterable[str], parent: str, suffix: str = "") -> None:
    """Stop if `names`, which lie side by side in `parent`, are training and held-out splits."""
    ordered = sorted(names)
    training = [name for name in ordered if _TRAINING_SPLIT.fullmatch(name)]
    held_out = [name for name in ordered if _HELD_OUT_SPLIT.fullmatch(name)]
    if training and held_out:
        raise UserError(
            f"{parent.rstrip('/')} holds '{training[0]}' beside '{held_out[0]}', and pooling them "
            f"would leak held-out images into training. Name one of them, such as "
            f"{posixpath.join(parent, training[0])}{suffix}."
        )
