"""Eviction keeps the cache within its limit, without removing what a running process uses.

Each process lists the subjects that it uses in a file, and holds a lock on that list. The system
lets go of the lock when the process dies. A subject is the folder around an entry.
"""

import math
import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.locks import acquire

CONTENTS, SCRATCH = ".contents", "partial"  # in a whole entry; the name of one that is being built
ARRAYS = "arrays.npz"  # in entries of data given from Python, which no file could build again
_LIMIT_VARIABLE, _DEFAULT_LIMIT_GB = "SSL_TRAINERS_CACHE_LIMIT_GB", 50
_SUBJECT_NAME = re.compile(r"[0-9a-f]{32}")
_GROWTH_BETWEEN_SCANS = 0.01  # of the limit, as a set of shards makes thousands of small entries


def limit_in_bytes() -> float:
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f"{_LIMIT_VARIABLE} is '{text}'. Set it to a number of GB, such as 100.")


class CacheUser:
    """A user records which subjects its process needs, and evicts those that no process does."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lists = folder, folder / ".in-use"
        self._list = self._lists / secrets.token_hex(16)
        self._alive = FileLock(self._list.with_suffix(".lock"), thread_local=False)
        self._growth = math.inf  # bytes, since the last scan

    def hold(self, subject: Path) -> None:
        """Keep `subject` until this process ends, and note that it was used."""
        with suppress(OSError), self._exclusive():  # a cache that is read-only loses nothing
            if not self._list.exists():
                self._subjects_in_use()  # which clears away the lists of processes that have ended
                self._alive.release(force=True)  # the cache may have been deleted since
                self._alive.acquire()
            with self._list.open("a") as file:
                file.write(f"{subject.name}\n")
            os.utime(subject)

    def make_room(self, added: Path) -> None:
        """Remove the subjects that were used longest ago, now that the entry `added` is there."""
        limit = limit_in_bytes()
        self._growth += _size(added)
        if self._growth < _GROWTH_BETWEEN_SCANS * limit:
            return
        self._growth = 0
        with suppress(OSError), self._exclusive():  # others' files may be closed to this user
            sizes = {path: _size(path) for path in self._folder.iterdir() if _is_subject(path)}
            total, in_use = sum(sizes.values()), self._subjects_in_use()
            freed = 0
            for subject in sorted((s for s in sizes if s.name not in in_use), key=_eviction_order):
                if total - freed <= limit:
                    break
                shutil.rmtree(subject, ignore_errors=True)
                subject.with_suffix(".lock").unlink(missing_ok=True)
                freed += sizes[subject]
            if freed:
                log.info(
                    f"Removed the oldest {freed / 1e9:.2g} GB of the cache, which is limited to "
                    f"{limit / 1e9:g} GB by {_LIMIT_VARIABLE}"
                )

    def _exclusive(self) -> AcquireReturnProxy:
        self._lists.mkdir(exist_ok=True)
        return acquire(self._lists / "all.lock")

    def _subjects_in_use(self) -> set[str]:
        names: set[str] = set()
        for path in self._lists.iterdir():
            if _SUBJECT_NAME.fullmatch(path.name):
                if path == self._list or _is_locked(path.with_suffix(".lock")):
                    names.update(path.read_text().split())
                else:
                    path.unlink()
                    path.with_suffix(".lock").unlink(missing_ok=True)
        return names


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except (Timeout, PermissionError):
        return True


def _is_subject(path: Path) -> bool:
    """Tell whether the cache made `path`. SSL_TRAINERS_CACHE may hold the user's own files too."""
    return bool(_SUBJECT_NAME.fullmatch(path.name)) and (
        any(path.glob(f"*/{CONTENTS}")) or (path / SCRATCH).is_dir()
    )


def _eviction_order(subject: Path) -> tuple[bool, float]:
    return any(subject.glob(f"*/{ARRAYS}")), subject.stat().st_mtime


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # another process is building this entry
                size += os.path.getsize(os.path.join(parent, name))
    return size
