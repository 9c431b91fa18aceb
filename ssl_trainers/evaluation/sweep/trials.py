"""A trial is a run of the method for each seed, with one value for each varied setting."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.config.settings import setting
from ssl_trainers.evaluation.compare.scoring import ScoredRuns, Scoring
from ssl_trainers.evaluation.sweep.space import MOST_TRIALS, Space, Trial, described, folder_name
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.trainers.registry import Method
from ssl_trainers.trainers.runs.training import rehearse
from ssl_trainers.utils.console import activity, quietly
from ssl_trainers.utils.errors import TrainingDiverged, UserError
from ssl_trainers.utils.files import json_in, write_json

_DIVERGED = ".diverged.json"  # in a run's folder


class Sweep(Scoring):
    trials: int | None = setting(
        None,
        "search with Optuna for so many trials; by default try every combination",
        at_least=1,
        at_most=MOST_TRIALS,
    )


@dataclasses.dataclass(frozen=True)
class Trials(ScoredRuns[Sweep]):
    method: Method
    space: Space
    fixed: dict[str, Any]  # the method's other settings, which may refer to the varied ones
    splits: Sequence[Split]

    @property
    def is_search(self) -> bool:
        return (self.comparison.trials or math.inf) < self.space.size

    def name(self, trial: Trial, seed: int) -> str:
        return self.run_name(folder_name(trial), seed)

    def network(self, run: str) -> tuple[Any, ...]:
        """Trials that read the images differently cannot share a random start either."""
        varied = sorted(one.name for one in self.space.settings if one.name in IMAGE_SETTINGS)
        return *super().network(run), *(getattr(self.source(run).config, name) for name in varied)

    def check(self) -> None:
        """Refuse what cannot be trained: each trial by its settings, and each value with the data.

        A search may hold combinations that fail, so there a value has two chances.
        """
        first, last = self.space.corner(0), self.space.corner(-1)
        values = [{one.name: value} for one in self.space.settings for value in one.values]
        probes = {folder_name(first | value): value for value in values}
        with activity("Checking the trials"), quietly():
            for trial in [] if self.is_search else self.space.grid():
                if problem := self._problem(trial, with_data=False):
                    raise UserError(problem)
            for value in probes.values():
                problem = self._problem(first | value, with_data=True)
                if problem and (not self.is_search or self._problem(last | value, with_data=True)):
                    raise UserError(problem)

    def merit(self, trial: Trial, seed: int) -> float:
        """Train and score one run, unless that is done, and return the figure that ranks it."""
        name, comparison = self.name(trial, seed), self.comparison
        run = self.folder / name
        if reason := json_in(run / _DIVERGED):  # It would diverge again, at the same step.
            raise TrainingDiverged(reason)
        try:
            self.train_run(self.method, self.sources.data, run, self._settings(trial, seed))
        except TrainingDiverged as error:
            write_json(run / _DIVERGED, str(error))
            raise
        splits = [split for split in self.splits if split.seed == seed]
        score = self.score(name, splits)
        merit = score.effective_rank or 0
        if splits:
            merit = score.on(splits, comparison.make_task()).mean(comparison.metric)
        if not math.isfinite(merit):
            raise TrainingDiverged(f"Its score is {merit}.")
        return merit

    def _problem(self, trial: Trial, with_data: bool) -> str | None:
        seed = self.comparison.seed
        run = self.folder / self.name(trial, seed)
        if run.exists():  # It was checked before it began.
            return None
        try:
            plan = self.plan(self.method, self.sources.data, run, self._settings(trial, seed))
            if with_data:
                rehearse(plan)
        except UserError as error:
            return f"The trial {described(trial)} cannot be trained. {error}"
        return None

    def _settings(self, trial: Trial, seed: int) -> dict[str, Any]:
        settings = self.fixed | self.watched_sets | {"seed": seed}
        if self.method.needs_labels and self.labels and self.labels.train == self.sources.data:
            settings |= self.training_on_labels(self.method)
        return settings | trial
