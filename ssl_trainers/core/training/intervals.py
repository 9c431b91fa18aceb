"""Intervals say when the loop logs, writes summaries, calls evaluators and saves."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ssl_trainers.core.config.runtime import Runtime

_MONITOR_POINTS = 10
_TIME_SHARE = 0.02  # the share of a run's time that one kind of throttled work may take


@dataclass(frozen=True)
class Intervals:
    """`total` is the run's length. The others are the steps between two events of a kind."""

    total: int
    log: int
    summary: int
    monitor: int
    checkpoint: int
    diagnosis: int

    @classmethod
    def of(cls, runtime: Runtime, total: int, steps_per_call: int) -> "Intervals":
        def period(share: int, least: int) -> int:
            """Round up to whole calls, so that a default never cuts one short."""
            return -(-max(total // share, least) // steps_per_call) * steps_per_call

        return cls(
            total,
            runtime.log_every or period(2000, 10),
            runtime.summary_every or period(100, 100),
            runtime.monitor_every or period(_MONITOR_POINTS, 100),
            runtime.checkpoint_every or period(40, 100),
            period(_MONITOR_POINTS, 100),
        )

    def is_due(self, period: int, step: int) -> bool:
        """Everything also happens after the first step and the last."""
        return step in (1, self.total) or step % period == 0

    def calls(self, step: int, longest: int, *others: int) -> Iterator[range]:
        """Yield the remaining steps, in calls that end wherever the host needs the state."""
        while step < self.total:
            periods = (longest, self.summary, self.monitor, self.checkpoint, *others)
            end = min(self.total, *((step // period + 1) * period for period in periods))
            yield range(step, step := end if step else 1)


class Throttle:
    """A throttle skips costly periodic work, unless the user has requested its period."""

    def __init__(
        self, intervals: Intervals, period: int, requested: bool, share: float | None = None
    ) -> None:
        self._intervals, self._period, self._requested = intervals, period, requested
        self._share = share or _TIME_SHARE
        self._affordable_from = 0.0
        self.seconds = 0.0  # spent on this work so far

    def is_due(self, step: int) -> bool:
        is_required = self._requested or step in (1, self._intervals.total)
        is_affordable = time.perf_counter() >= self._affordable_from
        return self._intervals.is_due(self._period, step) and (is_required or is_affordable)

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += (spent := time.perf_counter() - start)
        self._affordable_from = start + spent / self._share
