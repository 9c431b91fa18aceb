"""`compare` and `sweep` train and score their runs here. Whatever is already done is read back."""

import dataclasses
import shlex
import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import flag, setting
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.checks.overlap import FLATTERS
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.evaluation.compare.ranking import Score, score_features
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.gain import probes_of
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluators.probes.splits import Split, SplitSettings
from ssl_trainers.trainers.registry import Method
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.planning import plan_training
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.runs.training import execute_plan
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import TrainingDiverged, UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.memo import memoised

LONGER = 10  # times, for which the winner is advised to be trained
_RANKED_EXAMPLES = {"images": 5000, "videos": 500}
_OF_THE_LABELS = ("rows", "labels", "classes", "groups", "annotations", "target_info")
_OF_THE_PROTOCOL = (*SplitSettings.fields(), "mode", "learning_rates")


class Scoring(SplitSettings):
    """These settings say how the features of every run are scored."""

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


ScoringT = TypeVar("ScoringT", bound=Scoring)


class Labels(NamedTuple):
    """These paths name the labelled sets. With no `validation`, `train` is cross-validated."""

    train: str
    validation: str | None
    test: str | None = None


@dataclasses.dataclass(frozen=True)
class ScoredRuns(Generic[ScoringT]):
    """The runs in one folder share their data, and are scored alike."""

    folder: Path
    sources: Sources
    labels: Labels | None
    comparison: ScoringT
    reading: dict[str, Any]  # the image settings that were given
    runtime: Runtime

    def run_name(self, method: str, seed: int, fold: int | None = None) -> str:
        return (
            method + f"-seed{seed}" * (seed != self.comparison.seed) + f"-fold{fold}" * bool(fold)
        )

    def train_run(
        self, method: str | Method, data: str, run: Path, settings: dict[str, Any]
    ) -> None:
        if not RunFolder(run).results():
            execute_plan(self.plan(method, data, run, settings))

    def plan(self, method: str | Method, data: str, run: Path, settings: dict[str, Any]) -> Plan:
        """Plan a run for this process alone, even if it is one of several Slurm tasks."""
        places: dict[str, Any] = {"data": data, "out": run, "image_root": self.sources.image_root}
        plan = plan_training(method=method, **places | self.runtime.as_dict() | settings)
        return dataclasses.replace(plan, cluster=Cluster())

    @property
    def watched_sets(self) -> dict[str, Any]:
        """Return the sets for a run's kNN monitor, which needs classes."""
        if not self.comparison.make_task().has_classes:
            return {}
        return {"val_data": self.sources.val_data, "labelled_data": self.sources.labelled_data}

    def was_cut_short(self, name: str) -> bool:
        run = RunFolder(self.folder / name)
        return run.exists() and not run.results_file.exists()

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

    def score_seeds(self, name: str, splits: Sequence[Split], untrained: bool = False) -> Score:
        """Score a candidate's runs, or their random starts, each on the splits of its seed."""
        scores = [
            self.score(
                self.run_name(name, seed),
                [split for split in splits if split.seed == seed],
                seed if untrained else None,
            )
            for seed in self.comparison.seeds
        ]
        return Score.pooled(scores)

    def random_starts(self, names: Sequence[str]) -> dict[str, str]:
        """Name each candidate's baseline. That of the commonest network is `random`."""
        networks = {name: content_key(network=self.network(name)) for name in names}
        starts = {network: f"random-{name}" for name, network in reversed(networks.items())}
        if networks:
            starts[statistics.mode(networks.values())] = "random"
        return {name: starts[network] for name, network in networks.items()}

    def network(self, run: str) -> tuple[Any, ...]:
        """Return the architecture and the input size. Runs that agree share a random start."""
        config = self.source(run).config
        return architecture(config), config.size

    def facts(self, names: Sequence[str]) -> dict[str, Any]:
        runs = [RunFolder(self.folder / name) for name in names]
        results = [run.results() for run in runs]
        warnings = dict.fromkeys(warning for result in results for warning in result["warnings"])
        return {
            **runs[0].read().network,
            "runs": list(names),
            "steps": sum(result["step"] for result in results),
            "seconds": sum(result["seconds"] for result in results),
            # A leak is a fault of the sets, which are checked once for all the runs.
            "warnings": [warning for warning in warnings if FLATTERS not in warning],
        }

    def label_settings(self, method: Method) -> dict[str, Any]:
        """Return the settings by which a method learns from the same labels as the probes."""
        names = ("labels", "labels_per_class", "class_weights", "task", "target")
        return {n: getattr(self.comparison, n) for n in names if n in method.config_class.fields()}

    def training_on_labels(self, method: Method) -> dict[str, Any]:
        """Return all that a method needs to train on the labelled set."""
        assert self.labels
        settings, comparison = self.label_settings(method), self.comparison
        if "task" in settings:  # It must not be inferred anew.
            settings["task"] = comparison.task or "classes"
            if not comparison.make_task().has_classes:  # The groups' column is no target.
                settings["group_by"] = comparison.group_by
        return settings | {"val_data": self.labels.validation}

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


def untrained_facts(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the random start of a candidate with these `facts`."""
    return {key: facts[key] for key in ("model", "width", "image_size")} | {"trained_by": "random"}


def reason_for(error: Exception) -> str:
    is_plain = isinstance(error, UserError | TrainingDiverged)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


def command_line(name: str, subject: str, values: dict[str, Any]) -> str:
    words = ["ssl-trainers", name, subject]
    for key, value in values.items():
        if value and (key, value) != ("width", 1):
            items = [] if value is True else value if isinstance(value, list | tuple) else [value]
            words += [flag(key), *map(str, items)]
    return shlex.join(words)
