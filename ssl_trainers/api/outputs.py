"""Where commands put their results; checked before the work that produces them."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ssl_trainers.console import log
from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.listing import digest
from ssl_trainers.errors import UserError
from ssl_trainers.files import PathLike, write_json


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


def note_test_use(folder: Path, test: ImageSet, choices: list[object]) -> list[str]:
    """Warn if this folder has seen the test set under other choices. Returns the warning too."""
    ledger = folder / f".tested-{test.info().fingerprint}.json"
    uses = {*(json.loads(ledger.read_text()) if ledger.exists() else []), digest(choices)}
    write_json(ledger, sorted(uses))
    if len(uses) == 1:
        return []
    log.warning(
        warning := f"{test.source} has now been used with {len(uses)} different settings here. "
        "Choosing among them by its figures makes it a validation set."
    )
    return [warning]


def _require_writable(folder: Path) -> None:
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that can be written. Give another --out.")
