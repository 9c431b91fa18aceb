"""Locks between processes end with their holder, even where a file system has no `flock`."""

import errno
from contextlib import suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, SoftFileLease, Timeout

from ssl_trainers.utils.console import log

LEASE_SECONDS = 30.0
_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


def acquire(path: Path, wait: bool = True) -> AcquireReturnProxy:
    """Take a lock, for use in a `with` block. Unless asked to `wait`, raise filelock's `Timeout`.

    Without `flock`, as on many Lustre mounts, nobody can tell whether a holder on another node is
    alive. The holder then renews a lease, which others take over once it has run out.
    """
    if held := _flock(path, wait):
        return held
    lease = _lease(path)
    if wait:
        return lease.acquire()
    with suppress(Timeout):
        return lease.acquire(0)
    log.info(f"Waiting {LEASE_SECONDS:g} s to see whether the holder of {path} is alive")
    return lease.acquire(1.2 * LEASE_SECONDS)


class PolledLock:
    """A polled lock never waits. Its attempts together watch a lease until that has run out."""

    def __init__(self, path: Path) -> None:
        self._path, self._lease = path, _lease(path)

    def attempt(self) -> AcquireReturnProxy | None:
        """Take the lock, for use in a `with` block, or return None if another process holds it."""
        with suppress(Timeout):
            return _flock(self._path, wait=False) or self._lease.acquire(0)
        return None


def _flock(path: Path, wait: bool) -> AcquireReturnProxy | None:
    """Return None if the file system has no `flock`."""
    try:
        return FileLock(path, fallback_to_soft=False).acquire(-1 if wait else 0)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return None


def _lease(path: Path) -> SoftFileLease:
    return SoftFileLease(path.with_name(f"{path.name}.lease"), lease_duration=LEASE_SECONDS)
