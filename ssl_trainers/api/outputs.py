"""Where commands put their results; checked before the work that produces them."""

import os
from collections.abc import Iterable
from pathlib import Path

from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.errors import UserError
from ssl_trainers.files import PathLike


def results_folder(out: PathLike) -> Path:
    """A folder for results.json. A run has one of its own, which must not be overwritten."""
    path = Path(out)
    if RunFolder(path).is_run():
        raise UserError(f"{path} is a run. Give --out another folder, such as {path / 'results'}.")
    _require_writable(path)
    return path


def results_file(out: PathLike, inputs: Iterable[object] = ()) -> Path:
    path = Path(out)
    files = (one for one in inputs if isinstance(one, str | os.PathLike) and os.path.exists(one))
    if path.exists() and any(map(path.samefile, files)):
        raise UserError(f"{path} is an input, and would be overwritten. Name another file.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out the name of a file.")
    _require_writable(path.parent)
    return path


def absolute(path: PathLike | None) -> str | None:
    return None if path is None else os.path.abspath(path)


def _require_writable(folder: Path) -> None:
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that can be written. Give another --out.")
