"""These rules tell the folders and pictures that our commands wrote from the data around them."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

MARKER = ".ssl-trainers.json"  # tells a listing of data to pass over the folder
PROBE_MARKER = ".probe"  # tells a run that `transfer` kept, whose folder may hold other files
RESULTS = "results.json"
SHEET_ENDING = "-sheet.png"  # of the picture beside a manifest from `suggest`
_SHEET_SIGNATURE = b"Software\0ssl-trainers suggest"
_PLOTS = ("confusion.p[nd][gf]", "errors.p[nd][gf]")


class FolderContents(NamedTuple):
    patterns: tuple[str, ...]  # match the names that the command replaces
    keys: tuple[str, ...]  # of its results.json
    has_pictures: bool = True


FOLDERS = {  # A results.json belongs to the first command whose keys it has.
    "sweep": FolderContents(("report.html", "report-paper"), ("ranking", "effects")),
    "compare": FolderContents(("report.html", "report-paper"), ("ranking", "winner")),
    "transfer": FolderContents(
        (*_PLOTS, *(f"test-{plot}" for plot in _PLOTS), "retrieval.png"),
        ("run", "protocol", "checkpoint_step"),
    ),
    "inspect": FolderContents(("montage.png",), ("images", "classes", "skipped")),
    "rank": FolderContents(("matches.json", "matches.png"), ("mAP", "CMC", "excluder")),
    "score": FolderContents((), ("fid", "kid", "real", "fake"), has_pictures=False),
    "evaluate": FolderContents(_PLOTS, ("test_images", "checkpoint_step")),
}


def command_of(results: Any) -> str | None:
    """Name the command whose results.json has this content."""
    keys = set(results) if isinstance(results, dict) else set()
    return next((name for name, kind in FOLDERS.items() if keys.issuperset(kind.keys)), None)


def is_own_folder(entries: Collection[str]) -> bool:
    """Tell whether a folder with these entries is a training run, or is marked as an output."""
    is_run = "config.yaml" in entries and "checkpoints" in entries
    return MARKER in entries or (is_run and PROBE_MARKER not in entries)


def own_entries(entries: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """Return what a command wrote in a folder without a marker, which may hold examples too."""
    command = None
    if RESULTS in entries:
        with suppress(OSError, ValueError, RecursionError):
            command = command_of(json.loads(read(RESULTS)))
    patterns = FOLDERS[command].patterns if command else ()
    own = [name for pattern in patterns for name in entries if fnmatchcase(name, pattern)]
    for name in (name for name in entries if name.endswith(SHEET_ENDING)):
        with suppress(OSError):
            own += [name] * (_SHEET_SIGNATURE in read(name))
    return own


def sheet_of(manifest: Path) -> Path:
    return manifest.with_name(manifest.stem + SHEET_ENDING)
