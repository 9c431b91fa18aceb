"""An entry of the cache appears whole or not at all, and can always be built again.

Its path is `subject/stamp`. The subject says what was computed, such as the pixels of a folder at
one size, and the stamp changes whenever the files behind it do.
"""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from ssl_trainers.datasets.cache.eviction import CONTENTS, SCRATCH, CacheUser, limit_in_bytes
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import DISK_FULL, PathLike
from ssl_trainers.utils.keys import digest
from ssl_trainers.utils.locks import acquire

_LAYOUT = 2  # raise it when entries, or the pixels that a file decodes to, change


def cache_folder() -> Path:
    folder = Path(os.environ.get("SSL_TRAINERS_CACHE") or user_cache_path("ssl-trainers"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None
    return folder


def entry_path(subject: Iterable[object], stamp: str) -> Path:
    return cache_folder() / digest([_LAYOUT, *subject]) / digest([stamp])


def cached_entry(subject: Iterable[object], stamp: str, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` filled for this subject and stamp. Older stamps go."""
    entry = entry_path(subject, stamp)
    hold(entry)
    if _is_whole(entry):
        return entry
    limit_in_bytes()  # a mistake in it is refused before the work
    scratch = entry.with_name(SCRATCH)
    with explaining_cache_errors(), acquire(entry.parent.with_suffix(".lock")):
        if not _is_whole(entry):  # unless another process built it while we waited
            shutil.rmtree(entry.parent, ignore_errors=True)
            scratch.mkdir(parents=True)
            try:
                build(scratch)
                (scratch / CONTENTS).write_text(_contents(scratch))
                for path in scratch.iterdir():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
                scratch.rename(entry)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    _user(cache_folder(), os.getpid()).make_room(entry)
    return entry


def rechecked_entry(
    subject: Sequence[object],
    stamp: str,
    build: Callable[[Path], None],
    is_stale: Callable[[Path], bool],
) -> Path:
    """Return what `cached_entry` does, but build the entry once more if it `is_stale`."""
    if is_stale(entry := cached_entry(subject, stamp, build)):
        shutil.rmtree(entry, ignore_errors=True)
        return cached_entry(subject, stamp, build)
    return entry


def fits_in_cache(subject: Iterable[object], stamp: str, size: float, cache_gb: float) -> bool:
    """Tell whether `size` bytes are within `cache_gb`, and cached or under half the free space."""
    is_cached = entry_path(subject, stamp).is_dir()
    return size <= cache_gb * 1e9 and (
        is_cached or size < shutil.disk_usage(cache_folder()).free / 2
    )


def hold(path: PathLike) -> None:
    """If `path` is in the cache, keep its entry there for as long as this process lives."""
    folder = cache_folder()
    if (whole := Path(path).absolute()).parent.is_relative_to(folder.absolute()):
        subject, *_ = whole.relative_to(folder.absolute()).parts
        _user(folder, os.getpid()).hold(folder / subject)


@cache
def _user(folder: Path, _process: int) -> CacheUser:
    """Return one user for each process, because a forked process needs a lock of its own."""
    return CacheUser(folder)


@contextmanager
def explaining_cache_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (*DISK_FULL, errno.EROFS, errno.EACCES):
            raise _unwritable(cache_folder(), error) from None
        raise


def _is_whole(entry: Path) -> bool:
    """Tell whether all files are there. A clean-up or a cut-off copy may have left only a part."""
    try:
        return (entry / CONTENTS).read_text() == _contents(entry)
    except OSError:
        return False


def _contents(entry: Path) -> str:
    return digest(sorted((file.name, file.stat().st_size) for file in entry.glob("[!.]*")))


def _unwritable(folder: Path, error: OSError) -> UserError:
    return UserError(
        f"The cache in {folder} cannot be written ({error.strerror}). "
        "Point SSL_TRAINERS_CACHE at a folder with room."
    )
