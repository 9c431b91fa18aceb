"""How `compare` trains and scores one method. Whatever is already done is read back."""

import dataclasses
import json
import shlex
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ssl_trainers.api.training import train
from ssl_trainers.console import log
from ssl_trainers.core.config import architecture
from ssl_trainers.core.run_folder import RunFolder, Sources
from ssl_trainers.core.runtime import Compute, Runtime
from ssl_trainers.core.settings import Settings, flag, setting
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.listing import digest
from ssl_trainers.datasets.sampling import random_subset
from ssl_trainers.evaluation.contest import Score, Split, score_features, splits_of
from ssl_trainers.evaluation.features import feature_extractor
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.files import write_json
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.registry import Method

_PREREQUISITE_SHARE = 0.2  # of a method's time, for the run that it starts from
_PREREQUISITE = {"model": "convnet4", "width": 0.25, "learning_rate": 3e-3}
_RANKED_EXAMPLES = {"images": 5000, "videos": 500}
_LONGER = 10


class Comparison(Settings):
    minutes: float = setting(2.0, "of training, for each method", above=0)
    model: str | None = setting(
        None, "the backbone of every method that can take it; by default convnet4, or motion4"
    )
    width: float = setting(1.0, "multiplies the channels of the backbone's layers", above=0)
    image_size: tuple[int, ...] | None = setting(
        None, "a side, or a height and a width; by default as in train", at_least=8, at_most=4096
    )
    seed: int = setting(0, "decides the weights, the order and the labels drawn", at_least=0)
    mode: Literal["knn", "linear"] = setting("linear", "the classifier on the frozen features")
    labels_per_class: int | None = setting(None, "use so many of each class", at_least=1)


class Labels(NamedTuple):
    """Paths. With no `validation`, the labels are cross-validated."""

    known: str
    validation: str | None


@dataclasses.dataclass(frozen=True)
class Entrants:
    folder: Path
    sources: Sources
    labels: Labels | None
    comparison: Comparison
    runtime: Runtime

    def train(self, name: str, method: Method) -> None:
        minutes, settings = self.comparison.minutes, self._settings(method)
        if method.starts_from:
            start = self.folder / f"{name}.{method.starts_from}"
            first = settings | _PREREQUISITE | {"minutes": minutes * _PREREQUISITE_SHARE}
            self._train(method.starts_from, self.sources.data, start, first)
            settings, minutes = settings | {"init": start}, minutes * (1 - _PREREQUISITE_SHARE)
        settings |= {"val_data": self.sources.val_data, "labelled_data": self.sources.labelled_data}
        self._train(method, self.sources.data, self.folder / name, settings | {"minutes": minutes})

    def train_supervised(self, method: Method, splits: Sequence[Split]) -> list[str]:
        """A run for each fold, which share the time. Returns their names."""
        assert self.labels
        names = ["supervised" + (f"-fold{split.fold}" if split.fold else "") for split in splits]
        for name, split in zip(names, splits, strict=True):
            settings = self._settings(method) | {
                "minutes": self.comparison.minutes / len(splits),
                "labels_per_class": self.comparison.labels_per_class,
                "held_out_fold": split.fold,
                "val_data": self.labels.validation,
            }
            self._train(method, self.labels.known, self.folder / name, settings)
        return names

    def splits(self, open_data: Callable[[str], ImageSet]) -> list[Split]:
        if self.labels is None:
            return []
        known, validation = (open_data(path) if path else None for path in self.labels)
        assert known
        comparison = self.comparison
        return splits_of(known.labelled(), validation, comparison.labels_per_class, comparison.seed)

    def score(self, name: str, *, untrained: bool = False, fold: int | None = None) -> Score:
        """Of the run `name` or of its random start; on one `fold`, or on all."""
        compute = Compute(**{key: getattr(self.runtime, key) for key in Compute.fields()})
        source = StoredRun(self.folder / name, compute, None)
        open_data = cache(lambda path: source.open_data(path, self.sources.image_root))
        images = open_data(self.sources.data)
        splits = [split for split in self.splits(open_data) if fold in (None, split.fold)]
        mode, seed = self.comparison.mode, self.comparison.seed
        network = self.network(name) if untrained else (name, source.checkpoint.seconds)
        sets = [images, *(part for split in splits for part in split[:2])]
        subject = digest([network, mode, *(part.info().fingerprint for part in sets)])
        memo = self.folder / ".scores" / f"{subject}.json"
        if not memo.exists():
            log.info(f"Scoring {'the random start of ' if untrained else ''}{name}")
            run = source.load()
            weights = run.networks.initial_weights(seed) if untrained else run.weights
            sample = random_subset(images, _RANKED_EXAMPLES[images.noun])
            extract = feature_extractor(run, [FEATURES])
            write_json(memo, vars(score_features(extract, weights, sample, splits, mode, seed)))
        return Score(**json.loads(memo.read_text()))

    def network(self, name: str) -> tuple[Any, ...]:
        """Runs that agree in this share a random start."""
        source = StoredRun(self.folder / name, Compute(), None)
        return architecture(source.config), source.config.size

    def facts(self, names: Sequence[str]) -> dict[str, Any]:
        runs = [RunFolder(self.folder / name) for name in names]
        results = [json.loads(run.results_file.read_text()) for run in runs]
        return {
            "model": runs[0].read().settings["model"],
            "runs": list(names),
            "steps": sum(result["step"] for result in results),
            "seconds": sum(result["seconds"] for result in results),
            "warnings": [warning for result in results for warning in result["warnings"]],
        }

    def longer_command(self, name: str) -> str:
        record = RunFolder(self.folder / name).read()
        shared = ("model", "width", "image_size", "seed", "init")
        values = {
            **vars(self.sources),
            "out": self.folder / f"{name}-longer",
            "minutes": f"{_LONGER * self.comparison.minutes:g}",
            **{key: record.settings[key] for key in shared},
            **{key: getattr(self.runtime, key) for key in ("backend", "devices", "towers")},
        }
        words = ["ssl-trainers", "train", name]
        for key, value in values.items():
            if value and (key, value) != ("width", 1):
                words += [flag(key), *map(str, value if isinstance(value, list) else [value])]
        return shlex.join(words)

    def _settings(self, method: Method) -> dict[str, Any]:
        """The shared backbone, unless the method cannot take it."""
        comparison, field = self.comparison, method.config_class.fields()["model"]
        settings = {"image_size": comparison.image_size, "seed": comparison.seed}
        model = comparison.model or ("convnet4" if "convnet4" in field.choices else field.default)
        if field.choices and model not in field.choices:
            log.info(f"This method cannot take {model}, and uses {field.default}.")
            model = field.default
        return settings | {"model": model, "width": comparison.width}

    def _train(self, method: str | Method, data: str, run: Path, settings: dict[str, Any]) -> None:
        if not RunFolder(run).results_file.exists():
            root = self.sources.image_root
            train(method, data, run, image_root=root, **self.runtime.as_dict() | settings)
