"""Training shows its progress as a bar in a terminal, and as lines in a pipe and train.log."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich import progress
from rich.console import RenderableType
from rich.text import Text

from ssl_trainers.utils.console import activity, console, duration, has_live_display, log


class _BarWithLosses(progress.Progress):
    """This bar prints the losses on a line below it, because they would crowd it out."""

    losses = ""

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        yield Text(self.losses)


class ProgressDisplay:
    def __init__(self, step: int, total: int, visible: bool) -> None:
        self._total = total
        self._live = visible and has_live_display()
        self._prints_lines = visible and not self._live
        self._figures: str | None = None  # of the last report
        self._opened = ExitStack()
        self._bar = _BarWithLosses(
            progress.MofNCompleteColumn(),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            disable=not self._live,
        )
        self._task = self._bar.add_task("compiling", total=total, completed=step)

    def __enter__(self) -> "ProgressDisplay":
        shown = activity("Compiling the training step", is_hidden=not self._prints_lines)
        self._activity = self._opened.enter_context(shown)
        if self._live:
            self._opened.enter_context(self._bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def advance_to(self, step: int) -> None:
        self._bar.update(self._task, completed=step)
        self._activity.text = f"step {step}/{self._total}{self._figures or ''}"

    def report(
        self,
        step: int,
        losses: Mapping[str, float],
        examples_per_second: float,
        step_seconds: float,
    ) -> None:
        left = duration((self._total - step) * step_seconds)
        losses_text = "  ".join(f"{name} {value:.4g}" for name, value in losses.items())
        pace = f"  {examples_per_second:,.0f} examples/s  {step_seconds:.3f} s/step  {left} left"
        is_first = self._figures is None
        if is_first and step < self._total:  # the first timing includes the compilation
            pace = ""
        self._bar.losses = losses_text
        self._bar.update(self._task, description=pace.strip())
        self._figures = f"  {losses_text}{pace}"
        is_printed = self._prints_lines and (is_first or step == self._total)
        level = logging.INFO if is_printed else logging.DEBUG
        log.log(level, f"step {step}/{self._total}{self._figures}")


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write. A full disk is reported when a result cannot be saved."""


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
