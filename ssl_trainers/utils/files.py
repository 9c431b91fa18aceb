"""Files are written atomically, so that a reader sees the old content or the new, never a part."""

import errno
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ssl_trainers.utils.errors import UserError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as `os.fsdecode` keeps it
_KEPT_OF_NAME = 40  # characters, so that a scratch file's name is never too long

_preparations: dict[Path, Callable[[], None]] = {}


def before_first_write(folder: Path, prepare: Callable[[], None]) -> None:
    """Call `prepare` when a file is first written in `folder`, which a refusal never reaches."""
    _preparations[folder.absolute()] = prepare


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write; it replaces `path` once the block has succeeded.

    Each writer has a scratch file of its own, so of several at once the last to finish wins.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for folder in path.absolute().parents:
        if prepare := _preparations.pop(folder, None):
            prepare()
    scratch = path.with_name(f".{path.name[:_KEPT_OF_NAME]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        scratch.chmod(mode)  # safetensors replaces the file with one that only its owner can read
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:  # the user knows the file by its final name
        if error.filename == str(scratch) or (error.errno in DISK_FULL and not error.filename):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def explaining_full_disk(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise UserError(
            f"{error.filename or place} cannot be written ({error.strerror}). What was saved "
            "before is intact: make room, then give the same command again."
        ) from None


def json_in(path: Path) -> Any:
    """Read a JSON file, or return None if it is missing or is not JSON."""
    with suppress(OSError, ValueError, RecursionError):
        return json.loads(path.read_bytes())
    return None


def encodable(text: str) -> str:
    r"""Spell the bytes of a file name that are not UTF-8 as escapes, such as `caf\xe9`."""
    escaped = _UNDECODED_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return escaped.encode(errors="backslashreplace").decode()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(encodable(text), encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_png(path: Path, pixels: Any, **options: Any) -> None:
    """Write uint8 pixels [H, W, C], with 1, 3 or 4 channels."""
    from PIL import Image  # `--help` does without it

    with atomic_path(path) as scratch:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        picture.save(scratch, "PNG", **options)


def absolute(path: PathLike | None) -> str | None:
    return None if path is None else os.path.abspath(path)
