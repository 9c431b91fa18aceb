"""The reporter checks and logs each call's results one call late, so the device never waits."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

import numpy as np

from ssl_trainers.core.logs.detailed_logs import DetailedLogs
from ssl_trainers.core.logs.diagnosis import diagnose
from ssl_trainers.core.logs.progress import ProgressDisplay
from ssl_trainers.core.logs.summaries import Summaries
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.feed import Feed
from ssl_trainers.core.training.intervals import Intervals
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.step import total_tag
from ssl_trainers.engines.base import Arrays, Pending
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import TrainingDiverged


class Reporter(ExitStack):
    """The chief writes the logs. On other workers, the reporter only checks."""

    def __init__(
        self,
        job: Job,
        feed: Feed,
        intervals: Intervals,
        step: int,
        seconds: float,
        diverged: Callable[[str], TrainingDiverged],
    ) -> None:
        """The run has already taken `step` steps, in `seconds`."""
        super().__init__()
        self._run = run = job.run if job.engine.cluster.is_chief else None
        self._feed, self._step = feed, feed.step
        self._intervals, self._diverged = intervals, diverged
        opened = self.enter_context
        self._summaries = run and opened(closing(Summaries(run, step, job.images)))
        self._records = run and opened(
            closing(DetailedLogs(run.path, job.images, feed.sampler, intervals.total))
        )
        self._progress = opened(ProgressDisplay(step, intervals.total, visible=run is not None))
        self.newest: Mapping[str, float] = {}  # the scalars of the last step that was waited for
        self._warned: set[str] = set()
        self._waiting: tuple[range, Pending] | None = None
        self._extra_scalars: dict[str, float] = {}
        self._origin = time.perf_counter() - seconds
        self._last_logged = (step, self.seconds)
        self._step_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Return the training time, including that before the run was resumed."""
        return time.perf_counter() - self._origin

    def submit(self, steps: range, pending: Pending) -> None:
        self.wait()
        self._waiting = steps, pending

    def add_scalars(self, scalars: Mapping[str, float]) -> None:
        """Log `scalars` with the last step of the newest call."""
        self._extra_scalars |= scalars

    def details(self) -> Arrays:
        """Wait for the pictures and samples of the newest step."""
        assert self._waiting
        _, pending = self._waiting
        self.wait()
        return pending.details()

    def show(self, step: int, details: Arrays, weights: Arrays) -> None:
        if self._summaries:
            self._summaries.details(step, details, self._step.grids, weights)

    def show_pictures(self, step: int, pictures: Mapping[str, Montage]) -> None:
        if self._summaries:
            images = {tag: montage.images for tag, montage in pictures.items()}
            self._summaries.details(step, images, {t: m[1:] for t, m in pictures.items()}, {})

    def flush(self) -> None:
        self.wait()
        if self._summaries and self._records:
            self._summaries.flush()
            self._records.flush()

    def wait(self) -> None:
        """Wait for the newest call, then check and log its steps."""
        if self._waiting is None:
            return
        (steps, pending), self._waiting = self._waiting, None
        rows = pending.scalars()
        extra, self._extra_scalars = self._extra_scalars, {}
        for done, row in enumerate(rows, steps.start + 1):
            tags = self._step.scalar_tags
            scalars = dict(zip(tags, map(float, row[: len(tags)]), strict=True))
            self._require_finite(done, scalars)
            if self._records and self._step.record_shapes:
                self._records.write(done - 1, row[len(tags) :], self._step.record_shapes)
            monitored = extra if done == steps.stop else {}
            self.newest = {"loss": next(iter(self._losses(scalars).values()))} | scalars | monitored
            if monitored or self._intervals.is_due(self._intervals.log, done):
                self._time(steps.stop)
                self._log(done, dict(self.newest))
        self._progress.advance_to(steps.stop)
        if self._run and self._intervals.is_due(self._intervals.diagnosis, steps.stop):
            self._diagnose(self._run)

    def _require_finite(self, step: int, scalars: Mapping[str, float]) -> None:
        broken = [
            f"{tag} is {value}"
            for tag, value in scalars.items()
            if not np.isfinite(value) and tag.startswith(("losses/", "total/"))
        ]
        if broken:
            raise self._diverged(f"A loss is not finite at step {step}: {', '.join(broken)}")

    def _time(self, step: int) -> None:
        earlier_step, earlier_seconds = self._last_logged
        if step > earlier_step:
            self._last_logged = step, self.seconds
            self._step_seconds = (self.seconds - earlier_seconds) / (step - earlier_step)

    def _log(self, step: int, scalars: dict[str, float]) -> None:
        feed = self._feed
        speed = feed.examples_per_step / self._step_seconds
        self._progress.report(step, self._losses(scalars), speed, self._step_seconds)
        values = {
            **scalars,
            **self._rates(step),
            "examples_per_second": speed,
            "secs_per_iter": self._step_seconds,
            "seconds": self.seconds,
            "data_wait_seconds": feed.waited_seconds,
        }
        if self._summaries:  # JSON cannot hold NaN or infinity.
            self._summaries.scalars(step, {k: v for k, v in values.items() if np.isfinite(v)})

    def _losses(self, scalars: Mapping[str, float]) -> dict[str, float]:
        parts = self._step.parts
        return {part.name: scalars[tag] for part in parts if (tag := total_tag(part)) in scalars}

    def _diagnose(self, run: RunFolder) -> None:
        trainer, total = self._step.networks.trainer, self._intervals.total
        for kind, warning in diagnose(run.metrics(), trainer, total).items():
            if kind not in self._warned:
                self._warned.add(kind)
                log.warning(warning)

    def _rates(self, step: int) -> dict[str, float]:
        """Return the learning rates that `step` used. The first part gets the plain tags."""
        rates = {}
        for index, part in enumerate(self._step.parts):
            assert part.optimizer
            multiplier = part.schedule(step - 1, self._intervals.total)
            rate = part.optimizer.learning_rate * multiplier
            if index:
                rates[f"learning_rate/{part.name}"] = rate
            else:
                rates |= {"learning_rate": rate, "lr_decay_mult": multiplier}
        return rates
