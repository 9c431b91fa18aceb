"""This module lists the videos that --data names, which are files or folders of frames."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from ssl_trainers.datasets.sources.archive import find_archive
from ssl_trainers.datasets.sources.class_names import class_name, classes_from_folders
from ssl_trainers.datasets.sources.file_names import (
    VIDEO_SUFFIXES,
    is_image_name,
    is_picture_name,
    is_video_name,
)
from ssl_trainers.datasets.sources.folder import find_files, list_files, missing_source, walk
from ssl_trainers.datasets.sources.ignored import without_thumbnails
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, list_on_disk, manifest_rows
from ssl_trainers.datasets.sources.table import read_table
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike

_HMDB_FILE = re.compile(r"(.+)_test_split(\d)\.txt", re.IGNORECASE)
_HMDB_SELECTOR = re.compile(r"(train|test)(\d)", re.IGNORECASE)
_HMDB_MARKS = {"train": "1", "test": "2"}  # 0 is neither
_LINE = re.compile(r"(.*?)(?:[\s,;]+(\d+))?")  # a path, then perhaps a number


def is_video_source(source: str) -> bool:
    """Tell whether `source` can only mean videos. Folders of frames look like classes."""
    path = Path(source)
    if path.is_dir():
        if any(map(is_image_name, walk(path))):
            return False
        return any(map(is_video_name, walk(path))) or bool(_hmdb_files(path))
    if path.is_file():
        return is_video_name(path.name) or path.suffix.lower() == ".txt"
    return _selects_hmdb_split(path)


def list_videos(
    source: str, image_root: PathLike | None = None, with_classes: bool = True
) -> Listing:
    if not source:
        raise UserError("The path of the data is empty. Name a folder or a file.")
    path, root = Path(source), Path(image_root) if image_root else None
    if path.is_dir():
        listing = _list_folder(path)
    elif _selects_hmdb_split(path):
        listing = _in_class_folders(path, _hmdb_names(path), root or path.parent.parent)
    elif path.is_file() and is_video_name(path.name):
        listing = list_files(path.parent, [path.name], [NO_CLASS])
    elif _HMDB_FILE.fullmatch(path.name):
        raise UserError(f"{path} mixes the splits of one class. Name {path.with_name('train1')}.")
    elif path.is_file() and path.suffix.lower() == ".txt":
        listing = _in_class_folders(path, [name for name, _ in _lines(path)], root or path.parent)
    elif path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
        table = read_table(path, is_video_name)
        listing = replace(
            list_on_disk(path, root, *manifest_rows(table, with_classes)), table=table
        )
    elif find_archive(path):
        raise UserError(f"{path} is an archive, in which videos cannot be sought. Unpack it.")
    elif path.exists():
        raise UserError(
            f"{path} is not a kind of video data that can be read. Give a folder, a video, "
            "a .txt split list or a .csv manifest."
        )
    else:
        raise missing_source(path)
    if not listing.names:
        raise UserError(
            f"{source} holds no videos. Name a place with {first_few(VIDEO_SUFFIXES, 7)} files, "
            "or with a folder of frames for each video."
        )
    return listing


def _list_folder(folder: Path) -> Listing:
    """List the video files or, if there are none, each folder of images as a video."""
    files = find_files(folder)
    names = list(filter(is_video_name, files))
    if not names and _hmdb_files(folder):
        raise UserError(f"{folder} holds several splits. Name one, such as {folder / 'train1'}.")
    if not names and (
        frames := without_thumbnails(list(filter(is_picture_name, files)), str(folder))
    ):
        names = sorted({posixpath.dirname(name) or "." for name in frames})
        log.info(f"{folder} has no video files, so each folder of images counts as a video")
    return list_files(folder, names, classes_from_folders(names, str(folder), archive=False))


def _in_class_folders(source: Path, names: list[str], root: Path) -> Listing:
    """List `names` under `root`. A name may also stand for the folder of that video's frames."""
    found = [name if (root / name).exists() else posixpath.splitext(name)[0] for name in names]
    if missing := [n for n, at in zip(names, found, strict=True) if not (root / at).exists()]:
        raise UserError(
            f"{len(missing)} of the {len(names)} videos in {source} are not under {root}: "
            f"{first_few(missing)}. Set --image-root to the folder that holds the classes."
        )
    return list_files(root, found, [class_name(posixpath.dirname(name)) for name in found])


def _hmdb_files(folder: Path) -> dict[Path, re.Match[str]]:
    matches = {path: _HMDB_FILE.fullmatch(path.name) for path in sorted(folder.glob("[!.]*"))}
    return {path: match for path, match in matches.items() if match}


def _selects_hmdb_split(path: Path) -> bool:
    return bool(_HMDB_SELECTOR.fullmatch(path.name) and _hmdb_files(path.parent))


def _hmdb_names(path: Path) -> list[str]:
    mark, split = _HMDB_MARKS[path.name[:-1].lower()], path.name[-1]
    return [
        f"{match[1]}/{name}"
        for file, match in _hmdb_files(path.parent).items()
        if match[2] == split
        for name, number in _lines(file)
        if number == mark
    ]


def _lines(path: Path) -> list[tuple[str, str | None]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\\", "/").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    matches = (_LINE.fullmatch(line.strip()) for line in lines if line.strip())
    return [(match[1], match[2]) for match in matches if match]
