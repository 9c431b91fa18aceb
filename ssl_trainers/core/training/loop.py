"""One training loop serves all methods and engines."""

import dataclasses
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np

from ssl_trainers.core.method.base import BaseTrainer
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.checkpoints import KEPT, tower_name
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.warm_start import retrained_checkpoint, warm_start
from ssl_trainers.core.training.feed import Feed
from ssl_trainers.core.training.hooks import HookCalls
from ssl_trainers.core.training.intervals import Intervals, Throttle
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.monitors import Criterion, Monitor
from ssl_trainers.core.training.precomputing import precomputed
from ssl_trainers.core.training.reporter import Reporter
from ssl_trainers.core.training.signals import StopRequest
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.engines.base import Arrays
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import Interrupted, TrainingDiverged, UserError, first_few
from ssl_trainers.utils.plug_ins import copy_sources, is_dotted

_MOST_UNSAVED_SECONDS = 600
_TIMING_SHARE, _LONGEST_TIMING = 0.04, 10.0  # of --minutes; seconds


class Loop:
    def __init__(self, trainer: BaseTrainer[Any], job: Job) -> None:
        self.job, self.engine, self.config = job, job.engine, trainer.config
        self.is_chief = job.engine.cluster.is_chief
        self.networks = Networks(trainer, job.precision)
        self._loaded = LoadedRun(job.engine, self.networks, quiet=True)
        self.training_step = TrainingStep(self.networks, job.images.white)
        self.feed = Feed(job, self.training_step)
        self.program = job.engine.program(
            self.training_step, self.feed.steps_per_call, self.feed.resident()
        )
        self.state_names = self.networks.state_names()
        self.step = 0
        self.is_between_steps = True  # else the state may be half updated
        self.saved_step: int | None = None
        self.seconds = 0.0

    def run(self) -> None:
        total = self._begin()
        if self.step >= total:
            log.info(f"{self.job.run.path} has already taken its {total:,} steps.")
            return
        job, feed, runtime = self.job, self.feed, self.job.runtime
        intervals = Intervals.of(runtime, total, feed.steps_per_call)
        self.summarising = Throttle(intervals, intervals.summary, bool(runtime.summary_every))
        self.saving = Throttle(intervals, intervals.checkpoint, bool(runtime.checkpoint_every))
        self.monitoring = [
            (monitor, Throttle(intervals, intervals.monitor, requested, monitor.time_share))
            for monitor in job.monitors
            for requested in [bool(runtime.monitor_every) or not monitor.time_share]
        ]
        batches = len(job.images) / self.config.batch_size
        own_hooks = job.hooks if self.is_chief else ()
        self.hooks = HookCalls(own_hooks, job.run.path, total, runtime.hook_every, batches)
        periods = self.hooks.periods if job.hooks else ()
        calls = feed.prefetched(intervals.calls(self.step, feed.steps_per_call, *periods), total)
        with (
            StopRequest() as stop,
            closing(calls),
            Reporter(job, feed, intervals, self.step, self.seconds, self.diverged) as self.reporter,
            self._saving_after_errors(),
        ):
            for steps, inputs in calls:
                self.hooks.before(self.step)
                self.is_between_steps = False
                self.reporter.submit(steps, self.program.run(inputs))
                self.step, self.is_between_steps = steps.stop, True
                self._after_call(intervals, stop)
        log.debug(f"Monitoring took {sum(one.seconds for _, one in self.monitoring):.1f} s")

    @contextmanager
    def _saving_after_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Workers can only save together, and a second signal means at once.
            is_safe = isinstance(error, Exception) and not isinstance(error, TrainingDiverged)
            if is_safe and self.is_between_steps and self.engine.cluster.size == 1:
                with suppress(Exception):  # the first error is the one to tell
                    self._save()
            self.hooks.failed(self.step, error)
            raise

    def _begin(self) -> int:
        """Restore or initialise the state, and return the length of the run."""
        run, record = self.job.run, self.job.record
        states = self._starting_states()
        self.program.write(states)
        self.feed.precomputed = precomputed(
            self.engine, self.networks, self.job.precision, states[0], self.job.images
        )
        if self.is_chief:  # only now, so that a refused start leaves no run behind
            is_new = not run.exists()
            run.write(record)
            if is_new:
                task = record.settings.get("task", "")
                plug_ins = task, *self.job.runtime.hooks, *self.job.runtime.evaluators
                named = record.method, self.config.model, record.sources.data, *plug_ins
                copy_sources(filter(is_dotted, named), run.code)
        if (total := record.total_steps) is None:
            total = self._steps_in(60 * (self.config.minutes or 0), self.job.preparation.seconds)
            self.program.write(states)
            if self.is_chief:
                run.write(dataclasses.replace(record, total_steps=total))
        if self.saved_step is None:
            self._write_checkpoint()
        return total

    def _starting_states(self) -> list[Arrays]:
        engine, networks = self.engine, self.networks
        checkpoint = self.job.run.checkpoints.newest()
        self._require_agreement(checkpoint.step if checkpoint else -1)
        towers = range(engine.first_tower, engine.first_tower + engine.local_towers)
        per_tower = networks.per_tower_names()
        if checkpoint is None and self.config.retrain:
            return retrained_checkpoint(networks).states(self.state_names, per_tower, towers)
        if checkpoint is None:
            weights = warm_start(networks.initial_weights(self.config.seed), networks.trainer)
            weights |= self.job.preparation.weights
            return [networks.fresh_state(weights)] * engine.local_towers
        self.step = self.saved_step = checkpoint.step
        self.seconds = checkpoint.seconds
        log.info(f"Resuming from step {self.step:,}")
        if per_tower and checkpoint.towers != engine.towers:
            log.info(f"Tower k takes the per-tower parts of stored tower k mod {checkpoint.towers}")
        return checkpoint.states(self.state_names, per_tower, towers)

    def _require_agreement(self, step: int) -> None:
        """Refuse workers that differ, as they would hang or average unrelated gradients."""
        runtime = self.job.runtime
        periods = runtime.checkpoint_every, runtime.summary_every, runtime.monitor_every
        timing = *periods, self.feed.steps_per_call, len(self.job.hooks), runtime.hook_every
        facts = {
            "see different checkpoints. Put --out on a file system that they share": step,
            "read different data. Give each the same files": self.job.record.data.fingerprint,
            "have different settings. Give each the same command": (self.config, timing),
        }
        codes = [zlib.crc32(repr(fact).encode()) >> 1 for fact in facts.values()]
        for problem, found in zip(facts, self._of_workers(*codes).T, strict=True):
            if (found != found[0]).any():
                raise UserError(f"The workers {problem}.")

    def _of_workers(self, *numbers: int) -> np.ndarray:
        """Exchange `numbers` with all workers. The result is [workers, numbers], chief first."""
        return self.engine.gather(np.array(numbers, np.int32))

    def _steps_in(self, seconds: float, spent: float) -> int:
        """Time some steps, which are then thrown away. At most half of the time is `spent`."""
        seconds -= min(spent, seconds / 2)
        size, horizon = self.feed.steps_per_call, 10**6
        calls = (range(first, first + size) for first in range(0, horizon, size))
        ends: list[float] = []
        with closing(self.feed.prefetched(calls, horizon)) as prefetched:
            for _, inputs in prefetched:
                self.program.run(inputs).scalars()
                ends.append(time.perf_counter())  # the first call compiles, the second warms up
                enough = len(ends) > 3 and (
                    ends[-1] - ends[1] > min(_TIMING_SHARE * seconds, _LONGEST_TIMING)
                )
                if self._of_workers(enough)[0, 0]:
                    break
        steps = max(1, round(seconds * size / np.mean(np.diff(ends[1:]))))
        total = int(self._of_workers(steps)[0, 0])
        log.info(f"About {total:,} steps fit into {seconds / 60:.3g} min here")
        return total

    def _after_call(self, intervals: Intervals, stop: StopRequest) -> None:
        step, reporter = self.step, self.reporter
        for monitor, throttle in self.monitoring:
            if self.is_chief and throttle.is_due(step):
                self._observe(monitor, throttle, is_last=step == intervals.total)
        if self.is_chief and self.summarising.is_due(step):
            self._summarise()
        if self.job.hooks:
            reporter.wait()
            self.hooks.after(step, reporter.newest)
        overdue = reporter.seconds - self.seconds > _MOST_UNSAVED_SECONDS
        requests = self._of_workers(stop.number, overdue or self.saving.is_due(step))
        # A signal to any worker stops them all at this step; the chief's clock decides on saving.
        signal, wants_save = requests[:, 0].max(), requests[0, 1]
        if signal or wants_save:
            self._save()
        if signal:
            log.info(f"Saved step {step:,}. The same command carries on from there.")
            raise Interrupted(int(signal))
        if not self.engine.accelerator:  # no device would be kept waiting
            reporter.wait()

    def _observe(self, monitor: Monitor, throttle: Throttle, is_last: bool) -> None:
        run = self._snapshot()  # This waits for the device, which is not the monitor's time.
        with throttle.timed():
            observed = monitor.observe(run, is_last)
            self.reporter.add_scalars(observed.scalars)
            self.reporter.show_pictures(self.step, observed.pictures)
        if monitor.criterion:
            self._keep_if_best(monitor.criterion, observed.scalars[monitor.criterion.tag])

    def _keep_if_best(self, criterion: Criterion, value: float) -> None:
        checkpoints = self.job.run.checkpoints
        if value < checkpoints.best_score(criterion.basis):
            state = self.program.read(0, self.state_names)
            if all(np.isfinite(values).all() for values in state.values()):
                checkpoints.save_best(self.step, state, value, criterion.basis)

    def _summarise(self) -> None:
        details = self.reporter.details()
        with self.summarising.timed():
            run = self._snapshot() if self.job.monitors else self._loaded
            pictures = {
                tag: montage
                for monitor in self.job.monitors
                for tag, montage in monitor.pictures(run).items()
            }
            live = self.program.read(0, self.networks.variables)
            self.reporter.show(self.step, details, live)
            self.reporter.show_pictures(self.step, pictures)

    def _snapshot(self) -> LoadedRun:
        names = self.networks.evaluation_names()
        state = self.program.read(0, names.values())
        weights = {name: state[entry] for name, entry in names.items()}
        return dataclasses.replace(self._loaded, weights=weights, step=self.step)

    def _save(self) -> None:
        self.reporter.flush()  # checks every loss so far
        self.seconds = self.reporter.seconds
        if self.step != self.saved_step:
            with self.saving.timed():
                self._write_checkpoint()

    def _write_checkpoint(self) -> None:
        engine = self.engine
        state = self.program.read(0, self.state_names)
        state |= self._per_tower_state(state)
        if broken := [name for name, value in state.items() if not np.isfinite(value).all()]:
            raise self.diverged(f"{first_few(broken, 3)} stopped being finite by step {self.step}")
        if self.is_chief:
            kept = KEPT if (asked := self.job.runtime.keep_checkpoints) is None else asked
            self.job.run.checkpoints.save(self.step, state, engine.towers, self.seconds, kept)
        self.saved_step = self.step

    def _per_tower_state(self, state: Arrays) -> Arrays:
        """Gather the per-tower state of all towers on all workers, in one exchange."""
        engine, names = self.engine, self.networks.per_tower_names()
        if not names or engine.towers == 1:
            return {}
        local = [self.program.read(tower, names) for tower in range(engine.local_towers)]
        flat = np.stack([np.concatenate([own[name].ravel() for name in names]) for own in local])
        ends = np.cumsum([state[name].size for name in names])[:-1]
        return {
            tower_name(name, tower): values.reshape(state[name].shape).astype(state[name].dtype)
            for tower, row in enumerate(engine.gather(flat).reshape(engine.towers, -1))
            for name, values in zip(names, np.split(row, ends), strict=True)
        }

    def diverged(self, what: str) -> TrainingDiverged:
        kept = "" if self.saved_step is None else f" Step {self.saved_step} is saved."
        return TrainingDiverged(f"{what}.{kept} Start a new run with a lower --learning-rate.")
