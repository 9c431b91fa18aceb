"""Messages and progress both go to standard error, which is never silent for long."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")
_LONGEST_SILENCE = 4.0  # seconds
_CHECKS_PER_SILENCE = 16

# A notebook gets plain lines: Rich's bars need widgets there.
console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """The handler prints through Rich, which keeps messages clear of a running progress bar."""

    last_time = 0.0  # of a line, or of the start of the outermost activity
    is_muted = False

    def emit(self, record: logging.LogRecord) -> None:
        self.last_time = time.monotonic()
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage(), soft_wrap=True)


log = logging.getLogger("ssl_trainers")
log.setLevel(logging.DEBUG)  # debug lines reach a run's train.log alone
_handler = _ConsoleHandler(logging.INFO)
log.addHandler(_handler)
log.propagate = False


@dataclass(eq=False)
class Activity:
    """An activity is work in progress. Its `text`, which may change, is printed in a silence."""

    text: str
    is_hidden: bool = False  # as when a bar shows it
    start: float = field(default_factory=time.monotonic)


_activities: list[Activity] = []  # from the outermost to the innermost
_watched = threading.Event()  # whether a thread is breaking silences


@contextmanager
def activity(text: str, is_hidden: bool = False) -> Iterator[Activity]:
    """Break each silence in the block with the innermost activity's text and its time so far.

    A thread does so, since one call, such as a compilation, may take minutes.
    """
    if _watched.is_set() or _is_quiet():
        with _listed(Activity(text, is_hidden)) as current:
            yield current
        return
    ended = threading.Event()

    def watch() -> None:
        with suppress(OSError):  # The command's own next message meets the same error.
            while not ended.wait(_LONGEST_SILENCE / _CHECKS_PER_SILENCE):
                _break_silence()

    watcher = threading.Thread(target=watch, name="progress", daemon=True)
    with _listed(Activity(text, is_hidden)) as current:
        _handler.last_time = current.start
        _watched.set()
        watcher.start()
        try:
            yield current
        finally:
            ended.set()
            _watched.clear()
            watcher.join()


@contextmanager
def quietly() -> Iterator[None]:
    """Show warnings only, and no bars. An activity that began before still breaks silences."""
    level = _handler.level
    _handler.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _handler.setLevel(level)


@contextmanager
def silently() -> Iterator[None]:
    """Show nothing but warnings, as befits a worker whose chief reports for all."""
    _handler.is_muted = True
    try:
        with quietly():
            yield
    finally:
        _handler.is_muted = False


@contextmanager
def console_alone() -> Iterator[None]:
    """Discard what anything but the console writes to standard error, native code included."""
    sys.stderr.flush()
    with open(os.dup(2), "w", errors="backslashreplace") as kept, open(os.devnull, "w") as sink:
        is_moved = console.file is sys.__stderr__
        if is_moved:
            console.file = kept
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
            if is_moved:
                _handler.acquire()  # A line may be on its way to the file that is about to close.
                console.file = None  # type: ignore[assignment]  # It follows sys.stderr again.
                _handler.release()


def has_live_display() -> bool:
    return console.is_terminal and console.file.isatty() and not _is_quiet()


def with_progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Show a bar in a terminal, and elsewhere a line after each silence."""
    # This starts no thread: an abandoned generator may live on, and would print for ever.
    with _listed(Activity(description, has_live_display())) as current:
        if current.is_hidden:
            yield from track(items, description, total=total, console=console, transient=True)
            return
        if not _watched.is_set():
            _handler.last_time = current.start
        for done, item in enumerate(items, 1):
            yield item
            left = (time.monotonic() - current.start) * max(total - done, 0) / done
            current.text = f"{description}: {done / max(total, done):.0%}, {duration(left)} left"
            if not _watched.is_set() and not _is_quiet():
                _break_silence()


def duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def _is_quiet() -> bool:
    return _handler.level > logging.INFO


@contextmanager
def _listed(current: Activity) -> Iterator[Activity]:
    _activities.append(current)
    try:
        yield current
    finally:
        _activities.remove(current)


def _break_silence() -> None:
    now = time.monotonic()
    for current in _activities[-1:]:  # a copy, since other threads change the list
        is_due = now - _handler.last_time >= _LONGEST_SILENCE
        if is_due and not (current.is_hidden or _handler.is_muted):
            line = f"{current.text}  ({duration(now - current.start)} so far)"
            _handler.handle(logging.makeLogRecord({"msg": line, "levelno": logging.INFO}))
