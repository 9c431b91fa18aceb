"""`compare` trains and scores each candidate here. Whatever is already done is read back."""

import dataclasses
import shlex
import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ssl_trainers.core.config.method import Preset, architecture
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import flag, setting
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluation.compare.ranking import Score, score_features
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.gain import probes_of
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluators.probes.splits import LabelledSets, Split, SplitSettings
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.planning import plan_training
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.runs.training import execute_plan
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.memo import memoised

_PREREQUISITE_SHARE = 0.2  # of a method's time, for the run that it starts from
_PREREQUISITE = {"model": "convnet4", "width": 0.25}
_RANKED_EXAMPLES = {"images": 5000, "videos": 500}
_LONGER = 10
_OF_THE_LABELS = ("rows", "labels", "classes", "groups", "annotations", "target_info")
_OF_THE_PROTOCOL = (*SplitSettings.fields(), "mode", "learning_rates")


class Comparison(SplitSettings):
    minutes: float = setting(2.0, "training time for each method and repeat", above=0)
    model: str | None = setting(
        None, "the backbone of every method that can take it; by default convnet4, or motion4"
    )
    width: float = setting(1.0, "multiplies the channels of the backbone's layers", above=0)
    image_size: tuple[int, ...] | None = setting(
        None, "a side, or a height and a width; by default as in train", at_least=8, at_most=4096
    )
    preset: Preset | None = setting(None, "the augmentation preset, as in train")
    seed: int = setting(0, "decides the weights, the order and the labels drawn", at_least=0)
    mode: Literal["knn", "linear", "finetune"] = setting("linear", "what is learned from labels")
    learning_rates: tuple[float, ...] = setting(
        (), "finetune: rates to try, for each start", above=0
    )
    finetune_steps: int | None = setting(
        None, "finetune: training steps; by default 300 to 2000", at_least=1
    )

    @property
    def protocol(self) -> TransferProtocol:
        if self.finetune_steps and self.mode != "finetune":
            raise UserError("--finetune-steps is for --mode finetune. Leave it out.")
        return TransferProtocol(
            **{n: getattr(self, n) for n in _OF_THE_PROTOCOL}, steps=self.finetune_steps
        )


class Labels(NamedTuple):
    """These paths name the labelled sets. With no `validation`, `train` is cross-validated."""

    train: str
    validation: str | None
    test: str | None = None


@dataclasses.dataclass(frozen=True)
class Candidates:
    """The candidates are the runs in the folder of one comparison, which share their settings."""

    folder: Path
    sources: Sources
    labels: Labels | None
    comparison: Comparison
    reading: dict[str, Any]  # the image settings that were given
    runtime: Runtime

    def run_name(self, method: str, seed: int, fold: int | None = None) -> str:
        return (
            method + f"-seed{seed}" * (seed != self.comparison.seed) + f"-fold{fold}" * bool(fold)
        )

    def train(self, name: str, method: Method) -> list[str]:
        """Train a run for each repeat, and return their names."""
        for seed in self.comparison.seeds:
            run, minutes = self.folder / self.run_name(name, seed), self.comparison.minutes
            settings = self._settings(method, seed)
            if method.starts_from:
                start = run.with_name(f"{run.name}.{method.starts_from}")
                first = settings | _PREREQUISITE | {"minutes": minutes * _PREREQUISITE_SHARE}
                self._train(method.starts_from, self.sources.data, start, first)
                settings, minutes = settings | {"init": start}, minutes * (1 - _PREREQUISITE_SHARE)
            watched = {
                "val_data": self.sources.val_data,
                "labelled_data": self.sources.labelled_data,
            }
            if not self.comparison.make_task().has_classes:  # The kNN monitor needs classes.
                watched = {}
            self._train(method, self.sources.data, run, settings | watched | {"minutes": minutes})
        return [self.run_name(name, seed) for seed in self.comparison.seeds]

    def train_supervised(self, method: Method, splits: Sequence[Split]) -> list[str]:
        """Train a run per split, and return their names. The folds of a repeat share its time."""
        assert self.labels
        comparison = self.comparison
        names = [self.run_name("supervised", split.seed, split.fold) for split in splits]
        for name, split in zip(names, splits, strict=True):
            settings = self._settings(method, split.seed) | {
                "minutes": comparison.minutes * comparison.repeats / len(splits),
                **self._of_the_labels(method),
                "val_data": self.labels.validation,
            }
            if "task" in settings:  # It must not be inferred anew.
                settings["task"] = comparison.task or "classes"
            if split.fold:
                settings |= {"held_out_fold": split.fold, "folds": comparison.folds}
            if split.fold or not comparison.make_task().has_classes:  # It is no target.
                settings["group_by"] = comparison.group_by
            self._train(method, self.labels.train, self.folder / name, settings)
        return names

    def sets(self, open_data: Callable[[str], ImageSet]) -> LabelledSets | None:
        if self.labels is None:
            return None
        train, validation, test = (open_data(path) if path else None for path in self.labels)
        assert train
        return LabelledSets.of(train, validation, test, self.comparison)

    def source(self, run: str) -> StoredRun:
        """Open one of this folder's runs or, if the name has a slash, other weights."""
        compute = self.runtime.compute
        if "/" not in run:
            return StoredRun(self.folder / run, compute, None)
        data = dataclasses.replace(self.sources, data=(self.labels or [self.sources.data])[0])
        return open_run_or_weights(run, compute, None, data, self.reading)

    def score(self, run: str, wanted: Sequence[Split], start: int | None = None) -> Score:
        """Score a run on the `wanted` splits or, if `start` is a seed, its random start."""
        source, protocol = self.source(run), self.comparison.protocol
        sets = [images.info().fingerprint for split in wanted for images in split[:2]]
        if start is None:
            weights = [source.as_init, source.is_imported or source.checkpoint.seconds]
            key = content_key(weights=weights, protocol=protocol, sets=sets)
            former = former_key(weights, FormerRepr(protocol, "Protocol"), *sets)
        else:  # an earlier release's random start had no statistics, so its score is not read
            key = former = content_key(
                network=self.network(run), seed=start, protocol=protocol, sets=sets
            )
        memo = self.folder / ".scores" / f"{key}.json"

        def compute() -> dict[str, Any]:
            log.info(f"Scoring {'' if start is None else 'the random start of '}{run}")
            open_data = cache(
                lambda path: source.open_data(
                    path, self.sources.image_root, task=protocol.make_task()
                )
            )
            sample = None
            if not (wanted and source.is_imported):  # it would take as long as all the rest
                images = open_data(self.sources.data).each_tile()
                sample = random_subset(images, _RANKED_EXAMPLES[images.noun])
                sample = dataclasses.replace(sample, source=f"a sample of {images.source}")
            scratch = memo.with_suffix("")  # for fine-tuning's runs
            own = protocol.replace(seed=wanted[0].seed) if wanted else protocol
            unlabelled = open_data(self.labels.train if self.labels else self.sources.data)
            probes = probes_of(source, own, unlabelled, self.sources, scratch)
            splits = [self._as_read(split, open_data) for split in wanted]
            return vars(score_features(probes, sample, splits, start))

        score = Score(**memoised(memo, compute, memo.with_stem(former)))
        shutil.rmtree(memo.with_suffix(""), ignore_errors=True)
        return score

    def network(self, run: str) -> tuple[Any, ...]:
        """Return the architecture and the input size. Runs that agree share a random start."""
        config = self.source(run).config
        return architecture(config), config.size

    def facts(self, names: Sequence[str]) -> dict[str, Any]:
        runs = [RunFolder(self.folder / name) for name in names]
        results = [run.results() for run in runs]
        return {
            **runs[0].read().network,
            "runs": list(names),
            "steps": sum(result["step"] for result in results),
            "seconds": sum(result["seconds"] for result in results),
            "warnings": [warning for result in results for warning in result["warnings"]],
        }

    def longer_command(self, name: str) -> str:
        """Return the command that trains one of the methods ten times as long."""
        record = RunFolder(self.folder / name).read()
        shared = ("model", "width", "image_size", "seed", "init")
        values = {
            **vars(self.sources),
            "out": self.folder / f"{name}-longer",
            "minutes": f"{_LONGER * self.comparison.minutes:g}",
            **{key: record.settings[key] for key in (*shared, *self.reading)},
            "preset": self.comparison.preset,
            **{key: getattr(self.runtime, key) for key in ("backend", "devices", "towers")},
        }
        return _command("train", name, values)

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
            **self._of_the_labels(method),
            **{key: getattr(self.runtime, key) for key in ("backend", "devices", "towers")},
        }
        return _command("train", find_method(method)[0], values)

    def command_to_use(self, weights: str) -> str:
        """Return the command that repeats the row of `weights` or, without labels, embeds."""
        values = {"image_root": self.sources.image_root, **self.reading}
        values |= {key: getattr(self.runtime, key) for key in ("backend", "devices")}
        stem = self.folder / f"{Path(weights).name}-{'transfer' if self.labels else 'features'}"
        if not self.labels:
            return _command(
                "embed", weights, {"data": self.sources.data, "out": f"{stem}.h5"} | values
            )
        chosen = self.comparison.protocol.as_dict().items()
        usual = TransferProtocol().as_dict()
        places = {"data": self.labels.train, "val_data": self.labels.validation, "out": stem}
        return _command(
            "transfer", weights, places | {k: v for k, v in chosen if v != usual[k]} | values
        )

    def _of_the_labels(self, method: Method) -> dict[str, Any]:
        """Return the supervised reference's settings, so that it learns what the probes do."""
        names = ("labels", "labels_per_class", "class_weights", "task", "target")
        return {n: getattr(self.comparison, n) for n in names if n in method.config_class.fields()}

    def _as_read(self, split: Split, open_data: Callable[[str], ImageSet]) -> Split:
        """Return the same files and labels, at another run's size."""

        def reread(images: ImageSet) -> ImageSet:
            own = open_data(images.source)
            if not set(images.rows.tolist()) <= set(own.rows.tolist()):
                raise UserError(f"It cannot read the same files of {own.source} as the others.")
            kept = {name: getattr(images, name) for name in _OF_THE_LABELS}
            masks = images.originals and images.originals.masks
            return dataclasses.replace(own, **kept).with_masks(masks)

        return split._replace(train=reread(split.train), test=reread(split.test))

    def _settings(self, method: Method, seed: int) -> dict[str, Any]:
        """Return a method's settings, with the shared backbone if the method can take it."""
        comparison, field = self.comparison, method.config_class.fields()["model"]
        model = comparison.model or ("convnet4" if "convnet4" in field.choices else field.default)
        if not field.accepts(model):
            log.info(f"This method cannot take {model}, and uses {field.default}.")
            model = field.default
        shared = {name: getattr(comparison, name) for name in ("image_size", "width", "preset")}
        return self.reading | shared | {"model": model, "seed": seed}

    def _train(self, method: str | Method, data: str, run: Path, settings: dict[str, Any]) -> None:
        if not RunFolder(run).results():
            places: dict[str, Any] = {
                "data": data,
                "out": run,
                "image_root": self.sources.image_root,
            }
            execute_plan(plan_training(method=method, **places | self.runtime.as_dict() | settings))


def _command(name: str, subject: str, values: dict[str, Any]) -> str:
    words = ["ssl-trainers", name, subject]
    for key, value in values.items():
        if value and (key, value) != ("width", 1):
            items = [] if value is True else value if isinstance(value, list | tuple) else [value]
            words += [flag(key), *map(str, items)]
    return shlex.join(words)
