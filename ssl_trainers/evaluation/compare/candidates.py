"""`compare` trains each method and the supervised reference here, for the same time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.method import Preset
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.compare.scoring import LONGER, ScoredRuns, Scoring, command_line
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.utils.console import log

_PREREQUISITE_SHARE = 0.2  # of a method's time, for the run that it starts from
_PREREQUISITE = {"model": "convnet4", "width": 0.25}


class Comparison(Scoring):
    minutes: float = setting(2.0, "training time for each method and repeat", above=0)
    model: str | None = setting(
        None, "the backbone of every method that can take it; by default convnet4, or motion4"
    )
    width: float = setting(1.0, "multiplies the channels of the backbone's layers", above=0)
    image_size: tuple[int, ...] | None = setting(
        None, "a side, or a height and a width; by default as in train", at_least=8, at_most=4096
    )
    preset: Preset | None = setting(None, "the augmentation preset, as in train")


class Candidates(ScoredRuns[Comparison]):
    """The candidates are the runs in the folder of one comparison, which share their settings."""

    def train(self, name: str, method: Method) -> list[str]:
        """Train a run for each repeat, and return their names."""
        for seed in self.comparison.seeds:
            run, minutes = self.folder / self.run_name(name, seed), self.comparison.minutes
            settings = self._settings(method, seed)
            if method.starts_from:
                start = run.with_name(f"{run.name}.{method.starts_from}")
                first = settings | _PREREQUISITE | {"minutes": minutes * _PREREQUISITE_SHARE}
                self.train_run(method.starts_from, self.sources.data, start, first)
                settings, minutes = settings | {"init": start}, minutes * (1 - _PREREQUISITE_SHARE)
            settings |= self.watched_sets | {"minutes": minutes}
            self.train_run(method, self.sources.data, run, settings)
        return [self.run_name(name, seed) for seed in self.comparison.seeds]

    def train_supervised(self, method: Method, splits: Sequence[Split]) -> list[str]:
        """Train a run per split, and return their names. The folds of a repeat share its time."""
        assert self.labels
        comparison = self.comparison
        names = [self.run_name("supervised", split.seed, split.fold) for split in splits]
        for name, split in zip(names, splits, strict=True):
            settings = self._settings(method, split.seed) | {
                "minutes": comparison.minutes * comparison.repeats / len(splits),
                **self.training_on_labels(method),
            }
            if split.fold:
                settings |= {"held_out_fold": split.fold, "folds": comparison.folds}
                settings["group_by"] = comparison.group_by
            self.train_run(method, self.labels.train, self.folder / name, settings)
        return names

    def longer_command(self, name: str) -> str:
        """Return the command that trains one of the methods ten times as long."""
        record = RunFolder(self.folder / name).read()
        shared = ("model", "width", "image_size", "seed", "init")
        values = {
            **vars(self.sources),
            "out": self.folder / f"{name}-longer",
            "minutes": f"{LONGER * self.comparison.minutes:g}",
            **{key: record.settings[key] for key in (*shared, *self.reading)},
            "preset": self.comparison.preset,
            **{key: getattr(self.runtime, key) for key in ("backend", "devices", "towers")},
        }
        return command_line("train", name, values)

    def supervised_command(self, method: Method) -> str:
        """Return the command that trains the supervised reference on its own, for as long."""
        assert self.labels
        comparison = self.comparison
        values = {
            "data": self.labels.train,
            "val_data": self.labels.validation,
            "image_root": self.sources.image_root,
            "out": self.folder / "supervised-alone",
            "minutes": f"{comparison.minutes:g}",
            **self._settings(method, comparison.seed),
            **self.label_settings(method),
            **{key: getattr(self.runtime, key) for key in ("backend", "devices", "towers")},
        }
        return command_line("train", find_method(method)[0], values)

    def command_to_use(self, weights: str) -> str:
        """Return the command that repeats the row of `weights` or, without labels, embeds."""
        values = {"image_root": self.sources.image_root, **self.reading}
        values |= {key: getattr(self.runtime, key) for key in ("backend", "devices")}
        stem = self.folder / f"{Path(weights).name}-{'transfer' if self.labels else 'features'}"
        if not self.labels:
            return command_line(
                "embed", weights, {"data": self.sources.data, "out": f"{stem}.h5"} | values
            )
        chosen = self.comparison.protocol.as_dict().items()
        usual = TransferProtocol().as_dict()
        places = {"data": self.labels.train, "val_data": self.labels.validation, "out": stem}
        return command_line(
            "transfer", weights, places | {k: v for k, v in chosen if v != usual[k]} | values
        )

    def _settings(self, method: Method, seed: int) -> dict[str, Any]:
        """Return a method's settings, with the shared backbone if the method can take it."""
        comparison, field = self.comparison, method.config_class.fields()["model"]
        model = comparison.model or ("convnet4" if "convnet4" in field.choices else field.default)
        if not field.accepts(model):
            log.info(f"This method cannot take {model}, and uses {field.default}.")
            model = field.default
        shared = {name: getattr(comparison, name) for name in ("image_size", "width", "preset")}
        return self.reading | shared | {"model": model, "seed": seed}
