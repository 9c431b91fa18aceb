"""A worker is one process's share of a sweep. Workers meet only in the sweep's folder.

Each run has a lock, which ends with its holder. Whoever gets it trains and scores the run, or reads
what another has stored. So every worker ends with the outcome of every run.
"""

import statistics
import time
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.compare.scoring import reason_for
from ssl_trainers.evaluation.sweep.search import FAILED, propose
from ssl_trainers.evaluation.sweep.space import Trial, described, folder_name
from ssl_trainers.evaluation.sweep.trials import Trials
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import json_in, write_json
from ssl_trainers.utils.locks import PolledLock, acquire

_POLL_SECONDS = 1.0


class Worker:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._seeds = trials, trials.comparison.seeds
        self._drawn_file = trials.folder / ".search.json"
        self._lock_of = cache(lambda run: PolledLock(trials.folder / ".locks" / run))
        self._merits: dict[str, float] = {}  # by run
        self._failures: dict[str, tuple[str, str]] = {}  # by trial: the run, and the reason
        self._is_exhausted = False

    def folder_lock(self) -> AbstractContextManager[Any]:
        return acquire(self._trials.folder / ".lock")

    def run(self) -> tuple[list[Trial], dict[str, str]]:
        """Work until every trial has ended. Return them, and why some failed, by their names."""
        (self._trials.folder / ".locks").mkdir(exist_ok=True)
        listed = self._finish()
        while mended := [
            name
            for name, (run, _) in self._failures.items()
            if run and RunFolder(self._trials.folder / run).results_file.exists()
        ]:  # Another worker has trained what this one could not.
            self._failures = {k: v for k, v in self._failures.items() if k not in mended}
            listed = self._finish()
        return listed, {name: reason for name, (_, reason) in self._failures.items()}

    def _finish(self) -> list[Trial]:
        trials, announced = self._trials, 0
        while True:
            listed = self._listed()
            pending = [(n, one, seed) for n, one in enumerate(listed, 1) for seed in self._seeds]
            pending = [one for one in pending if self._is_pending(*one[1:])]
            # A run that took its process down must not do so again before the others are done.
            pending.sort(key=lambda one: trials.was_cut_short(trials.name(*one[1:])))
            if sum(self._attempt(*one) for one in pending) or self._draw(listed):
                continue
            if not pending:
                return listed
            if announced != len(pending):
                announced = len(pending)
                log.info(f"Other processes hold the last runs ({announced}). Waiting for them.")
            time.sleep(_POLL_SECONDS)

    def _listed(self) -> list[Trial]:
        trials = self._trials
        if not trials.is_search:
            return trials.space.grid()
        return list(filter(trials.space.holds, self._drawn()))[: trials.comparison.trials]

    def _drawn(self) -> list[Trial]:
        names = [one.name for one in self._trials.space.settings]
        return [{name: one[name] for name in names} for one in json_in(self._drawn_file) or []]

    def _is_pending(self, trial: Trial, seed: int) -> bool:
        is_known = self._trials.name(trial, seed) in self._merits
        return not (is_known or folder_name(trial) in self._failures)

    def _attempt(self, number: int, trial: Trial, seed: int) -> bool:
        """Settle one run, and return True, unless another process holds it."""
        trials, run = self._trials, self._trials.name(trial, seed)
        if not (self._is_pending(trial, seed) and (lock := self._lock_of(run).attempt())):
            return False
        results = RunFolder(trials.folder / run).results_file
        with lock:
            if not results.exists():
                total = min(trials.comparison.trials or trials.space.size, trials.space.size)
                repeat = f", seed {seed}" * (len(self._seeds) > 1)
                log.info(f"Trial {number} of {total}{repeat}: {described(trial)}")
            try:
                self._merits[run] = trials.merit(trial, seed)
            except Exception as error:  # whatever a method raises; an interruption is none
                untrained = "" if results.exists() else run
                self._failures[folder_name(trial)] = untrained, reason_for(error)
                log.warning(f"The trial {described(trial)} failed. {reason_for(error)}")
        return True

    def _draw(self, listed: list[Trial]) -> bool:
        """Add a trial to a search that wants more. Tell whether there are more than `listed`."""
        trials, sweep = self._trials, self._trials.comparison
        if not trials.is_search or len(listed) == sweep.trials or self._is_exhausted:
            return False
        with self.folder_lock():
            if self._listed() != listed:  # Another worker has just added one.
                return True
            trial = propose(trials.space, [(one, self._merit(one)) for one in listed], sweep.seed)
            if trial:
                write_json(self._drawn_file, [*self._drawn(), trial])
        self._is_exhausted = trial is None
        return trial is not None

    def _merit(self, trial: Trial) -> float | None:
        if folder_name(trial) in self._failures:
            return FAILED
        runs = [self._trials.name(trial, seed) for seed in self._seeds]
        is_done = all(run in self._merits for run in runs)
        return statistics.fmean(self._merits[run] for run in runs) if is_done else None
