"""What each command writes, and how to tell it from a file of the user's own.

Files are recognised by their content, which survives copying and which every version has written.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.cache.entries import cached_entry, entry_path
from ssl_trainers.datasets.sources.own_outputs import command_of
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import json_in
from ssl_trainers.utils.tables import write_csv

Recogniser = Callable[[Path], bool]
_HEAD_BYTES = 4096
_PROBES = ("probe", "video-probe", "augmented-probe", "pixel-probe")


def author_of(results: Path) -> str | None:
    """Name the command that wrote this results.json."""
    return command_of(json_in(results))


def holds_probe(folder: Path) -> bool:
    """Tell whether the folder is the run of a probe, which `transfer` may replace."""
    with suppress(UserError, OSError, ValueError):
        return RunFolder(folder).read().method in _PROBES
    return False


def description_of(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}.json")


def is_description(path: Path) -> bool:
    return _has_keys(json_in(path), ("network", "method", "checkpoint_step", "difference"))


def is_neighbour_list(path: Path) -> bool:
    content = json_in(path)
    return isinstance(content, dict) and all(
        isinstance(found, list) and all(_has_keys(one, ("path", "distance")) for one in found)
        for found in content.values()
    )


def write_prediction_table(path: Path, columns: Mapping[str, Sequence[object]]) -> None:
    """A table of numbers looks just like a manifest, so it is remembered."""
    write_csv(path, columns)
    remember(path)


def remember(path: Path) -> None:
    """Note in the cache that this content is ours. Any edit makes the file the user's."""
    cached_entry(_as_subject(path), _content_hash(path), lambda _: None)


def is_remembered(path: Path) -> bool:
    return entry_path(_as_subject(path), _content_hash(path)).is_dir()


def is_unfilled(path: Path) -> bool:
    """Tell whether this is a manifest from `suggest` in which nothing has been entered."""
    rows = rb"index,path,label\r\n(\d+,[^,\r\n]+,\r\n)+"
    return _head(path).startswith(b"index,") and bool(re.fullmatch(rows, path.read_bytes()))


def is_findings(path: Path) -> bool:
    return _head(path).startswith(b"path,kind,other,score\r\n")


def is_audit_page(path: Path) -> bool:
    return b"<title>ssl-trainers audit</title>" in _head(path)


def signature(command: str) -> dict[str, Any]:
    """Return the options of `write_png` that name `command` as the picture's author."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", f"ssl-trainers {command}")
    return {"pnginfo": notes}


def is_picture_of(command: str, unsigned_sizes: Collection[tuple[int, ...]], path: Path) -> bool:
    """Older pictures have no signature. They count if their (height, width) is as expected."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as picture:
        if picture.info:
            return picture.info.get("Software") == f"ssl-trainers {command}"
        return picture.format == "PNG" and picture.size[::-1] in unsigned_sizes
    return False


def _has_keys(content: Any, keys: Collection[str]) -> bool:
    return isinstance(content, dict) and all(key in content for key in keys)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_embedding(path: Path) -> bool:
    import h5py

    with suppress(OSError), h5py.File(path, "r", locking=False) as file:
        return "emb" in file and {"format_version", "layer", "step"} <= file.attrs.keys()
    return False


def _is_prediction(path: Path) -> bool:
    """With --all-classes, a column for each class follows the first three."""
    header = re.match(rb'path,class,probability((,unfamiliar)?\r?\n|,"?p\()', _head(path))
    return bool(header) or is_remembered(path)


def _as_subject(path: Path) -> list[str]:
    return ["predictions", os.path.realpath(path)]


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_refinement(path: Path) -> bool:
    """Other programs write COCO results too, but not with these keys, digits and layout."""
    with suppress(TypeError, KeyError):
        poses = json_in(path)
        return path.read_bytes() == f"{json.dumps(poses)}\n".encode() and all(
            list(pose) == ["image_id", "category_id", "keypoints", "score"]
            and set(pose["keypoints"][2::3]) == {1}
            and pose["score"] == round(pose["score"], 4)
            for pose in poses
        )
    return False


FILES: dict[str, Recogniser] = {
    "embed": _is_embedding,
    "predict": _is_prediction,
    "export": lambda path: is_description(description_of(path)),
    "refine": _is_refinement,
    "report": lambda path: b"<title>ssl-trainers report</title>" in _head(path),
}
