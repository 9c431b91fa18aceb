"""The ending of its name tells what a file holds. Only DICOM files may have none."""

import posixpath
import re
from collections.abc import Callable, Iterable

from ssl_trainers.datasets.decode.formats.base import Format
from ssl_trainers.datasets.decode.formats.dicom import DICOM
from ssl_trainers.datasets.decode.formats.registry import FORMATS
from ssl_trainers.datasets.decode.pictures import HEIC
from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.utils.extras import Extra

_FIRST_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp",
    ".avif", ".ppm", ".pgm", ".pbm", ".heic", ".heif",
    ".jxl",  # Pillow cannot read these; listed, they are named as skipped
)  # fmt: skip
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
PICTURE_SUFFIXES = (*_FIRST_SUFFIXES, ".hif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx")
_VOLUME_SUFFIXES = tuple(suffix for one in FORMATS for suffix in one.volume_suffixes)
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *_VOLUME_SUFFIXES)
VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".avi", ".webm", ".mkv", ".mpg", ".mpeg", ".m4v", ".mts", ".m2ts", ".3gp",
)  # fmt: skip
_PART = re.compile(r"(.+)#(\d+(?:-\d+)*)", re.DOTALL | re.ASCII)
_SAMPLED_BARE_NAMES = 64

ReadStart = Callable[[str], bytes | None]  # a file's first bytes, or None if it cannot be read


def split_part(name: str) -> tuple[str, str]:
    """Divide `scan.nii#12` into the file and its slice or row. A whole file has an empty part."""
    match = _PART.fullmatch(name) if "#" in name else None
    return (match[1], match[2]) if match else (name, "")


def without_suffix(name: str) -> str:
    """Drop the file's ending, and keep any part: `scan.nii.gz#12` gives `scan#12`."""
    file, part = split_part(name)
    if not _is_bare_name(file):
        file = posixpath.splitext(re.sub(r"(?i)(?<=\.nii)\.gz$", "", file))[0]
    return f"{file}#{part}" if part else file


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES)


def is_image_name(name: str) -> bool:
    """Tell whether this is the name of an image or a volume, or of a slice or a Parquet row."""
    file, part = split_part(name.lower())
    return file.endswith((*_VOLUME_SUFFIXES, ".parquet") if part else IMAGE_SUFFIXES)


def is_array_name(name: str) -> bool:
    return name.lower().endswith(".npy")


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith(".parquet")


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_example_name(name: str) -> bool:
    return is_image_name(name) or is_video_name(name) or is_array_name(name)


def volume_format_named(name: str) -> Format | None:
    """Return the format of a listed file, if it may hold slices."""
    if (lowered := name.lower()).endswith(_VOLUME_SUFFIXES):
        return next(one for one in FORMATS if lowered.endswith(one.volume_suffixes))
    return DICOM if not lowered.endswith(PICTURE_SUFFIXES) and _is_bare_name(name) else None


def extra_for(name: str) -> Extra | None:
    if name.lower().endswith(_HEIC_SUFFIXES):
        return HEIC
    return found.extra if (found := volume_format_named(name)) else None


def images_among(names: Iterable[str], read_start: ReadStart) -> list[str]:
    """Return the images or, if there are none, the .npy files, which beside images hold labels."""
    names, is_former = sorted(names), AS_FIRST_RELEASED.get()
    images, bare = [], []
    for name in names:
        if name.lower().endswith(_FIRST_SUFFIXES if is_former else IMAGE_SUFFIXES):
            images.append(name)
        elif not is_former and _is_bare_name(name):
            bare.append(name)
    return sorted(images + _dicom_among(bare, read_start)) or list(filter(is_array_name, names))


def _is_bare_name(name: str) -> bool:
    """Tell whether a file has no ending, or is named by a UID or a number, as scanners do."""
    file = name.rpartition("/")[2]
    return "." not in file or file.rpartition(".")[2].isdecimal()


def _dicom_among(bare: list[str], read_start: ReadStart) -> list[str]:
    """Look into a sample first, so that other files without an ending cost next to nothing."""
    bare = [name for name in bare if posixpath.basename(name).upper() != "DICOMDIR"]
    sample = bare[:: 1 + len(bare) // _SAMPLED_BARE_NAMES]
    if not any(DICOM.recognises(read_start(name) or b"") for name in sample):
        return []
    # A file that cannot be read stays, so that it is named as skipped.
    return [name for name in bare if (start := read_start(name)) is None or DICOM.recognises(start)]
