"""At which steps something is logged, shown, monitored or saved."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ssl_trainers.core.config.runtime import Runtime

_MONITOR_POINTS = 10
_CHORE_SHARE = 0.02  # of the time


@dataclass(frozen=True)
class Cadence:
    total: int
    log: int
    summary: int
    monitor: int
    checkpoint: int
    diagnosis: int

    @classmethod
    def of(cls, runtime: Runtime, total: int, steps_per_call: int) -> "Cadence":
        def period(share: int, least: int) -> int:
            """Whole calls, so that a default never cuts one short."""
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
        """The remaining steps, in calls that end wherever the state is needed on the host."""
        while step < self.total:
            periods = (longest, self.summary, self.monitor, self.checkpoint, *others)
            end = min(self.total, *((step // period + 1) * period for period in periods))
            yield range(step, step := end if step else 1)


class Chore:
    """Work that holds training up. On a default period, it misses turns that cost too much."""

    def __init__(
        self, cadence: Cadence, period: int, requested: bool, share: float | None = None
    ) -> None:
        self._cadence, self._period, self._requested = cadence, period, requested
        self._share = share or _CHORE_SHARE
        self._affordable_from = 0.0
        self.seconds = 0.0  # in all

    def is_due(self, step: int) -> bool:
        is_fixed = self._requested or step in (1, self._cadence.total)
        is_affordable = time.perf_counter() >= self._affordable_from
        return self._cadence.is_due(self._period, step) and (is_fixed or is_affordable)

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += (spent := time.perf_counter() - start)
        self._affordable_from = start + spent / self._share
