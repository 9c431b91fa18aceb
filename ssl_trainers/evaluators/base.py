"""`Evaluator` is the base class of evaluators. `OwnMeasure` averages a method's `measure`."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.monitors import Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_callable

_MONITORED = {"images": 256, "people": 128, "videos": 32}


class Training(NamedTuple):
    """This tells an evaluator of the run that is about to be trained."""

    folder: RunFolder
    runtime: Runtime
    images: ImageSet
    val_data: ImageSet | None  # as it was opened
    validation: ImageSet | None  # the same, as the method's data spec prepares it
    open_labelled_data: Callable[[], ImageSet] | None
    examples: ImageSet | None = None  # the set that the sampler draws from


class Request(NamedTuple):
    """This tells an evaluator what the `evaluate` command was asked for."""

    run: str
    out: Path
    ten_crop: bool = False
    most_examples: int | None = None


class Evaluator(Monitor):
    """An evaluator measures a run. Most subclasses write `evaluate` alone.

    Its figures are then logged on a few validation images during training, stored for all of them
    at the end, and reported by the `evaluate` command.
    """

    time_share: float | None = 0.02

    def evaluate(self, run: LoadedRun, images: ImageSet) -> dict[str, float]:
        """Return named numbers for held-out `images`.

        `run.features(images)` gives float32 [N, D], and `run.apply(function, images)` runs any
        function of a batch. `images.labels` [N] are positions in `images.classes`, or -1.
        """
        return {}

    def prepare(self, training: Training) -> None:
        """Choose what to monitor. No engine runs yet, so bad data is refused quickly."""
        self.training, images = training, training.validation
        self._monitored = images and random_subset(images.each_tile(), _MONITORED[images.noun])

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        figures = self.evaluate(run, self._monitored) if self._monitored else {}
        return Observation({f"validation/{name}": float(v) for name, v in figures.items()})

    def finish(self, run: LoadedRun) -> dict[str, Any]:
        """Write any files for the finished run, and return entries for its results.json."""
        return {}

    def report(self, run: LoadedRun, images: ImageSet, request: Request) -> dict[str, Any]:
        """Answer the `evaluate` command, which leaves time for intervals and plots."""
        return {name: float(value) for name, value in self.evaluate(run, images).items()}


class OwnMeasure(Evaluator):
    """This evaluator averages what the trainer's `measure` gives for each example."""

    def evaluate(self, run: LoadedRun, images: ImageSet) -> dict[str, float]:
        return run.trainer.overall_figures(run.apply(run.trainer.measure, images))


def named_evaluators(paths: Sequence[str]) -> list[Evaluator]:
    """Build the classes that --evaluators names."""
    return [_build(path) for path in dict.fromkeys(paths)]


def _build(path: str) -> Evaluator:
    found = import_callable(path, "--evaluators")
    if not (isinstance(found, type) and issubclass(found, Evaluator)):
        raise UserError(f"--evaluators {path} is not a subclass of ssl_trainers.Evaluator.")
    try:
        inspect.signature(found).bind()
    except TypeError:
        raise UserError(f"--evaluators {path} needs arguments. Give them defaults.") from None
    return found()
