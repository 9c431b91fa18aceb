"""Messages and progress bars both go to standard error."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

# A notebook gets plain lines: Rich's bars need widgets there.
console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """The handler prints through Rich, which keeps messages clear of a running progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage(), soft_wrap=True)


log = logging.getLogger("ssl_trainers")
log.setLevel(logging.DEBUG)  # debug lines reach a run's train.log alone
_handler = _ConsoleHandler(logging.INFO)
log.addHandler(_handler)
log.propagate = False


@contextmanager
def quietly() -> Iterator[None]:
    """Show warnings only, and no progress."""
    level = _handler.level
    _handler.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _handler.setLevel(level)


def has_live_display() -> bool:
    return console.is_terminal and console.file.isatty() and _handler.level <= logging.INFO


def with_progress(items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    if not has_live_display():
        return items
    return track(items, description, total=total, console=console, transient=True)
