"""The guard on where commands put their results. It runs before the work, and writes nothing.

A command never replaces an input or one of a run's own files. Of other files, it replaces only
those that are empty or that the same command wrote before.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from ssl_trainers.core.state.earlier_outputs import (
    FILES,
    Recogniser,
    author_of,
    holds_probe,
    is_picture_of,
    is_remembered,
    is_unfilled,
)
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.sources.file_names import is_array_name, is_image_name, is_video_name
from ssl_trainers.datasets.sources.own_outputs import FOLDERS, MARKER
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, before_first_write, json_in, write_json

_RESULTS = "results.json"
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".h5")


def results_folder(out: PathLike, command: str, inputs: Iterable[object] = ()) -> Path:
    """Check the folder `out`, which may hold other files if `command` would replace none.

    `inputs` are the command's arguments that it reads; any that is not a path is passed over.
    If the folder holds nothing else, it gets a marker along with its first result.
    """
    path, places = Path(out), _places(inputs)
    if RunFolder(path).is_run() and not (command == "transfer" and _is_spare_probe(path, places)):
        raise UserError(f"{path} is a run. Give --out another folder, such as {path / 'results'}.")
    _require_writable(path)
    _require_outside_runs(path)
    data = _data_folder_around(path, places)
    if command in FOLDERS:
        _require_own_results(path, command, places)
    adds_pictures = FOLDERS[command].has_pictures if command in FOLDERS else command != "export"
    if data and adds_pictures and _holds_examples(path, command):
        raise UserError(
            f"{path} holds images of the input {data}, and the pictures that {command} writes "
            "would join them. Give --out a new folder."
        )
    is_marked = command in FOLDERS or (data and adds_pictures)  # other samples may serve as data
    if is_marked and Path(os.path.realpath(path)) not in places:
        before_first_write(path, partial(_mark, path.absolute(), command, bool(data)))
    return path


def results_file(
    out: PathLike, command: str, inputs: Iterable[object] = (), is_ours: Recogniser | None = None
) -> Path:
    """Check the file `out`. For a command's further files, `is_ours` recognises an earlier one."""
    path = Path(out)
    _require_writable(path.parent)
    _require_no_input(path, _places(inputs))
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out the name of a file.")
    _require_outside_runs(path)
    if _has_content(path) and not (path.is_file() and (is_ours or FILES[command])(path)):
        raise foreign_file_error(path, command)
    return path


def results_picture(
    out: PathLike, command: str, inputs: Collection[object], sizes: Collection[tuple[int, ...]]
) -> Path:
    """Check a PNG file. An unsigned one is the command's if it has one of these `sizes`."""
    is_among_data = _data_folder_around(Path(out), _places(inputs))
    is_ours = partial(is_picture_of, command, () if is_among_data else sizes)
    return results_file(out, command, inputs, is_ours)


def results_manifest(out: PathLike, command: str, inputs: Iterable[object]) -> Path:
    """Check a file that users edit. It is replaced only while it holds no work of theirs."""

    def is_untouched(path: Path) -> bool:
        if is_remembered(path) or is_unfilled(path):
            return True
        raise UserError(
            f"{path} is not as '{command}' wrote it, so it may hold your labels. Give another "
            "--out, or remove it first."
        )

    return results_file(out, command, inputs, is_untouched)


def require_distinct(outputs: Iterable[PathLike | None]) -> None:
    for path, count in Counter(os.path.abspath(one) for one in outputs if one).items():
        if count > 1:
            raise UserError(f"{path} is named for two results. Give each a name of its own.")


def foreign_file_error(path: Path, command: str) -> UserError:
    return UserError(
        f"{path} was not written by '{command}', and would be replaced. Give another name, or "
        "remove it first."
    )


def _places(inputs: Iterable[object]) -> list[Path]:
    """Links are followed, and a path that leads into an archive stands for the archive."""
    places = []
    for one in inputs:
        if isinstance(one, str | os.PathLike) and one:
            path = Path(os.path.realpath(one))
            found = _nearest(path)
            places += [found] if found == path or found.is_file() else []
    return places


def _is_spare_probe(folder: Path, places: list[Path]) -> bool:
    """A probe may be replaced, unless the command reads it."""
    run = RunFolder(os.path.realpath(folder))
    is_read = any(one == run.path or one.is_relative_to(run.checkpoints.path) for one in places)
    return holds_probe(folder) and not is_read


def _is_training_run(folder: Path) -> bool:
    """The folder of a probe, unlike this, may hold the user's examples too."""
    return RunFolder(folder).is_run() and not holds_probe(folder)


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))


def _has_content(path: Path) -> bool:
    """A device or a pipe has no size either, but must not be replaced."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def _require_writable(folder: Path) -> None:
    nearest = _nearest(folder.absolute())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"{nearest} is not a folder that can be written. Give another --out.")


def _require_no_input(path: Path, places: Iterable[Path]) -> None:
    if path.exists() and any(map(path.samefile, places)):
        raise UserError(f"{path} is an input, and would be overwritten. Name another file.")


def _require_outside_runs(path: Path) -> None:
    real = Path(os.path.realpath(path))
    for run in filter(RunFolder.is_run, map(RunFolder, real.parents)):
        own = run.checkpoints.path, run.config_file, run.metrics_file, run.results_file
        if any(map(real.is_relative_to, (*own, run.log_file))):
            raise UserError(f"{path} is among the files of the run {run.path}. Give another name.")


def _require_own_results(folder: Path, command: str, places: list[Path]) -> None:
    replaced = sorted(entry for entry in folder.glob("*") if _is_written_by(command, entry.name))
    for path in replaced:
        _require_no_input(path, places)
    author = author_of(folder / _RESULTS)
    if author == command or (author, command) == ("score", "evaluate"):  # as of a generator
        return
    if author:
        raise UserError(
            f"{folder} holds the results of '{author}', which '{command}' would replace. Give "
            "--out another folder."
        )
    is_unfinished = (folder / MARKER).exists() and json_in(folder / _RESULTS) is None
    if not is_unfinished and (taken := list(filter(_has_content, replaced))):
        raise foreign_file_error(taken[0], command)


def _is_written_by(command: str, name: str) -> bool:
    patterns = (
        (_RESULTS, *FOLDERS[command].patterns) if command in FOLDERS else ("[0-9]" * 6 + ".*",)
    )
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _data_folder_around(path: Path, places: list[Path]) -> Path | None:
    """Beside a manifest, a folder is only where its paths start, and is not searched."""
    if any(place.suffix.lower() in _LIST_SUFFIXES for place in places):
        return None
    real = Path(os.path.realpath(path))
    folders = (place for place in places if place.is_dir() and not _is_training_run(place))
    return next(filter(real.is_relative_to, folders), None)


def _holds_examples(folder: Path, command: str) -> bool:
    if (folder / MARKER).exists():
        return False
    for parent, subfolders, names in os.walk(folder):
        if MARKER in names or _is_training_run(Path(parent)):
            subfolders.clear()
        elif parent == str(folder):
            # Numbered folders are the steps of an earlier evaluation, if they have its results.
            subfolders[:] = [name for name in subfolders if not author_of(folder / name / _RESULTS)]
            if any(_is_example(name) and not _is_written_by(command, name) for name in names):
                return True
        elif any(map(_is_example, names)):
            return True
    return False


def _is_example(name: str) -> bool:
    return is_image_name(name) or is_video_name(name) or is_array_name(name)


def _mark(folder: Path, command: str, is_among_data: bool) -> None:
    """Among the data, the marker matters enough to share the folder with the user's notes."""
    is_alone = all(_is_written_by(command, entry.name) for entry in folder.glob("[!.]*"))
    if is_alone or (is_among_data and not _holds_examples(folder, command)):
        write_json(folder / MARKER, {"command": command})
