"""Fine-tuning and augmented probes: runs of their own, with a rate chosen on held-out labels."""

import dataclasses
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.config.method import ARCHITECTURE, architecture
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.method.encoder import backbone_weights
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.folds import FOLDS
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.protocol import ProbeResult, TransferProtocol
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.evaluators.classification import predict_all, predict_by_head
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.tasks.classifiers import example_weights
from ssl_trainers.tasks.registry import TaskSettings, task_of
from ssl_trainers.trainers.registry import find_method
from ssl_trainers.trainers.runs import launch
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.trainers.video.base import CLIP_SETTINGS
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import TrainingDiverged, UserError
from ssl_trainers.utils.files import atomic_path
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.memo import memoised

_RATES = {"finetune": (3e-4, 1e-3, 3e-3, 1e-2), "augmented": (0.003, 0.01, 0.03, 0.1)}
_IMPORTED_RATES = (1e-5, 1e-4, 1e-3, 1e-2)  # wider: well-trained weights want gentle steps
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 30, 300, 2000
_SEARCH_SHARE = 1 / 4  # of the final run's length
# Any sooner, batch-norm statistics still hold their starting values, which wrongs the random start.
_FEWEST_SEARCH_STEPS = 200
_MOST_HELD_OUT = 2000


class TrainedProbes:
    """The first seed's runs on all the labels are `out`, or `out`/probe, and `out`/baseline."""

    def __init__(
        self,
        source: StoredRun,
        protocol: TransferProtocol,
        unlabelled: ImageSet,
        sources: Sources,
        out: Path,
    ) -> None:
        """`unlabelled` gives the frozen layers of a random start their batch-norm statistics."""
        self._unlabelled = unlabelled
        self._tested: dict[tuple[Path, DataInfo], ProbeResult] = {}  # by run and test set
        self._source, self._protocol, self._sources, self._out = source, protocol, sources, out
        usual = _IMPORTED_RATES if source.is_imported and protocol.mode == "finetune" else None
        self._rates = protocol.learning_rates or usual or _RATES[protocol.kind]

    def require_free(self, split: Split, baseline: bool) -> None:
        """Refuse another transfer's folder before any search."""
        for plan in (self._plan(split, untrained) for untrained in sorted({False, baseline})):
            plan.run.require_run_or_empty()
            _set_aside_if_uncalibrated(plan)
            if plan.run.exists():
                launch.reconcile_with_run(_at_rate(plan, plan.run.read().settings["learning_rate"]))

    def run_of(self, split: Split) -> RunFolder:
        """Return the run from the pretrained weights, for a split that is no fold."""
        return self._plan(split, untrained=False).run

    def fit_and_predict(self, split: Split, untrained: bool) -> ProbeResult:
        """Train a run, and predict the test set. A fold's run is then deleted."""
        plan = self._plan(split, untrained)
        if untrained and plan.config.init:
            self._write_random_start(Path(plan.config.init), split.seed)
        if split.fold is None:
            _set_aside_if_uncalibrated(plan)
            if (place := (plan.run.path, split.test.info())) not in self._tested:
                self._tested[place] = self._train_and_test(plan, split)
            return self._tested[place]
        sets = [images.info().fingerprint for images in (split.train, split.test)]
        key = content_key(config=plan.config, rates=self._rates, protocol=self._protocol, sets=sets)
        former = former_key(
            FormerRepr(plan.config), self._rates, FormerRepr(self._protocol, "Protocol"), *sets
        )
        run = RunFolder(self._out / ".folds" / key)

        def train_fold() -> list[Any]:
            with quietly():
                found = self._train_and_test(dataclasses.replace(plan, run=run), split)
            log.info(f"  fold {split.fold}: at a rate of {found.chosen['learning_rate']:g}")
            lists = {layer: values.tolist() for layer, values in found.predictions.items()}
            return [lists, found.layer, found.chosen]

        memo = run.path.with_suffix(".json")
        lists, layer, chosen = memoised(memo, train_fold, memo.with_stem(former))
        shutil.rmtree(run.path, ignore_errors=True)
        return ProbeResult(
            {name: np.array(values) for name, values in lists.items()}, layer, chosen
        )

    def _write_random_start(self, path: Path, seed: int) -> None:
        if not path.exists():
            weights = RandomStarts(self._source.load(), self._unlabelled)(seed)
            with atomic_path(path) as scratch:
                save_file(backbone_weights(weights), scratch)

    def _train_and_test(self, plan: Plan, split: Split) -> ProbeResult:
        protocol = self._protocol
        with launch.writing(plan):
            rate, layer = _remembered_search(plan, split.train, self._rates, protocol)
            run = _fit(_at_rate(plan, rate), split.train)
        predictions = _tested(run, split.test, protocol.ten_crop)
        layer, model = layer or list(predictions)[-1], partial(predict_all, run)
        return ProbeResult(predictions, layer, {"learning_rate": rate}, model)

    def _plan(self, split: Split, untrained: bool) -> Plan:
        """Plan the run of one start. The two starts differ in --init alone."""
        source, protocol = self._source, self._protocol
        fine_tuning = protocol.mode == "finetune"
        classifier = "video-supervised" if source.takes_videos else "supervised"
        method, trainer_class = find_method(classifier if fine_tuning else "linear-probe")
        inherited = (*ARCHITECTURE, *IMAGE_SETTINGS, "preset", "options")
        inherited += CLIP_SETTINGS if source.takes_videos else ()
        settings = {
            **{name: getattr(source.config, name) for name in inherited},
            "image_size": split.train.size,
            "seed": split.seed,
            "class_weights": protocol.class_weights,
            **_length(protocol, len(split.train), trainer_class.config_class.batch_size),
        }
        if not source.takes_videos:
            settings["test_crop"] = protocol.test_crop
        loaded = ["backbone"]
        if fine_tuning:
            loaded, trained = _scopes(source, protocol)
            settings |= {"train_scopes": trained, "labels_per_class": protocol.labels_per_class}
            settings["labels"] = protocol.labels
            if not source.takes_videos:
                settings |= {"task": protocol.task, "target": protocol.target}
                family = architecture(source.config).family
                pooled = "standard" if family.classifies_by_token else "mean"
                settings["head"] = "flatten" if family.classifier_units else pooled
        else:
            settings |= {"layers": protocol.layers, "pool": protocol.pool}
        reserved = {*settings, "learning_rate", "init", "minutes"} - {"head", "preset"}
        overrides = _overrides(protocol, reserved)
        config = trainer_class.config_class.parse(
            {**protocol.make_task().augmentation, **settings, **overrides}
        )
        if config.asked_colour_changes and "preset" not in overrides:  # they outrank the run's
            config = config.replace(preset=config.preset_with_colour)
        if not untrained:
            config = config.replace(init=source.as_init, init_scopes=tuple(loaded))
        elif not fine_tuning or config.train_scopes:  # frozen layers cannot learn their statistics
            network = architecture(config)
            key = content_key(network=network, seed=split.seed, images=self._unlabelled.info())
            start = self._out.absolute() / ".random-starts" / f"{key}.safetensors"
            config = config.replace(init=str(start), init_scopes=("backbone",))
        folder = self._out / (f"seed{split.seed}" if split.seed != protocol.seed else "")
        folder /= "baseline" if untrained else "" if fine_tuning else "probe"
        runtime = Runtime(**vars(source.compute), towers=1)
        return Plan(RunFolder(folder), method, trainer_class, config, runtime, self._sources)


def _remembered_search(
    plan: Plan, training: ImageSet, rates: tuple[float, ...], protocol: TransferProtocol
) -> tuple[float, str]:
    labels, groups = training.info().fingerprint, protocol.group_by
    key = content_key(config=plan.config, rates=rates, labels=labels, group_by=groups)
    former = former_key(FormerRepr(plan.config), rates, labels, groups)
    rate, layer = memoised(
        plan.run.path / f".search-{key}.json",
        lambda: _search(plan, training, rates, protocol),
        plan.run.path / f".search-{former}.json",
    )
    return rate, layer


def _set_aside_if_uncalibrated(plan: Plan) -> None:
    """An earlier release froze its baseline with no statistics. That run is kept, but not used."""
    is_baseline = plan.run.path.name == "baseline" and plan.run.exists()
    if is_baseline and plan.config.init and _is_frozen_at_random(plan.run.read().settings):
        plan.run.path.rename(plan.run.path.with_name("baseline-without-statistics"))


def _is_frozen_at_random(settings: dict[str, Any]) -> bool:
    return not settings["init"] and bool(settings["train_scopes"] or "layers" in settings)


def _search(
    plan: Plan, images: ImageSet, rates: tuple[float, ...], protocol: TransferProtocol
) -> tuple[float, str]:
    """Return the best rate and layer of short runs on four fifths of the labels."""
    task = protocol.make_task()
    folds = task.folds(images, FOLDS, plan.config.seed)
    if not folds or len(rates) == len(protocol.layers) == 1:
        return rates[(len(rates) - 1) // 2], ""
    training, held_out = (images.subset(positions) for positions in folds[0])
    held_out = random_subset(held_out, _MOST_HELD_OUT)
    full = plan.config.steps or 0
    steps = max(math.ceil(_SEARCH_SHARE * full), min(full, _FEWEST_SEARCH_STEPS))
    scores: dict[tuple[float, str], tuple[float, ...]] = {}
    for rate in rates:
        with _trial(_at_rate(plan, rate), steps) as trial:
            try:
                run = _fit(trial, training)
            except TrainingDiverged:
                continue
        scores |= {(rate, layer): merit for layer, merit in _merits(run, held_out).items()}
        best = max(score[0] for (tried, _), score in scores.items() if tried == rate)
        log.info(f"  learning rate {rate:g}: {best:.3f} on {len(held_out):,} held-out labels")
    if not scores:
        raise TrainingDiverged("Training diverged at every rate. Give lower --learning-rates.")
    return max(scores, key=lambda choice: scores[choice])


@contextmanager
def _trial(plan: Plan, steps: int) -> Iterator[Plan]:
    with tempfile.TemporaryDirectory(prefix="ssl-trainers-") as folder, quietly():
        runtime = plan.runtime.replace(checkpoint_every=steps, summary_every=steps)
        config = plan.config.replace(steps=steps)
        yield dataclasses.replace(plan, run=RunFolder(folder), config=config, runtime=runtime)


def _fit(plan: Plan, training: ImageSet) -> LoadedRun:
    plan = launch.reconcile_with_run(plan)
    if isinstance(plan.config, TaskSettings):
        training = plan.config.make_task().training_examples(training)
    trainer, engine = launch.make_trainer(plan, training), plan.runtime.start()
    networks = launch.train(plan, trainer, training, engine)
    return LoadedRun(engine, networks).at(plan.run.checkpoint())


def _tested(run: LoadedRun, images: ImageSet, ten_crop: bool = False) -> dict[str, np.ndarray]:
    """Return what the task scores, by the layer that each head reads. Only classes have several."""
    task, data = task_of(run.trainer), run.trainer.data
    if task.has_classes:
        return {n: task.decode(p, data) for n, p in predict_by_head(run, images, ten_crop).items()}
    model = partial(predict_all, run, ten_crop=ten_crop)
    return {last_layer(run.trainer.config): task.test(model, images, data)}


def _merits(run: LoadedRun, images: ImageSet) -> dict[str, tuple[float, ...]]:
    """Few labels often tie on accuracy, so the probability of the true class follows it."""
    if not (task := task_of(run.trainer)).has_classes:
        targets, tested = task.targets(images), _tested(run, images)
        return {layer: (task.metrics(targets, tested[layer])[task.metric],) for layer in tested}
    labels = images.labels
    weights = example_weights(labels, getattr(run.trainer.config, "class_weights", False))
    return {
        layer: (
            np.mean(weights * (values.argmax(axis=1) == labels)),
            np.mean(weights * values[np.arange(len(labels)), labels]),
        )
        for layer, values in predict_by_head(run, images).items()
    }


def _at_rate(plan: Plan, rate: float) -> Plan:
    return dataclasses.replace(plan, config=plan.config.replace(learning_rate=rate))


def _length(protocol: TransferProtocol, examples: int, usual_batch: int) -> dict[str, int]:
    if protocol.steps and protocol.epochs:
        raise UserError("--steps and --epochs each set the length of training. Give one.")
    batch_size = protocol.batch_size or usual_batch
    steps = math.ceil((protocol.epochs or _EPOCHS) * examples / batch_size)
    if not protocol.epochs:
        steps = protocol.steps or min(max(steps, _FEWEST_STEPS), _MOST_STEPS)
    return {"batch_size": batch_size, "steps": steps}


def _scopes(source: StoredRun, protocol: TransferProtocol) -> tuple[list[str], list[str]]:
    """Return the scopes to load and those to train. No scope means everything."""
    layers = [f"backbone/{layer}" for layer in source.layers[:-1]]
    if max(protocol.load_layers or 0, protocol.train_layers or 0) > len(layers):
        raise UserError(
            f"The backbone has {len(layers)} layers. Lower --load-layers or --train-layers."
        )
    loaded = layers[: protocol.load_layers]
    # A video network's hidden layers go with its last convolution.
    has_neck = any(name.startswith("neck/") for name in source.variable_names)
    neck = ["neck"] if has_neck else []
    with_neck = loaded + neck if loaded == layers else loaded
    if protocol.train_layers is None:
        return with_neck, []
    if frozen_random := layers[len(loaded) : len(layers) - protocol.train_layers]:
        log.warning(f"{', '.join(frozen_random)}: neither loaded nor trained, so left random.")
    return with_neck, [*layers[len(layers) - protocol.train_layers :], *neck, "head"]


def _overrides(protocol: TransferProtocol, reserved: set[str]) -> dict[str, Any]:
    overrides = {}
    for entry in protocol.training:
        name, equals, value = entry.partition("=")
        name = name.replace("-", "_")
        if not equals:
            raise UserError(f"--training takes entries such as mirror=false, not '{entry}'.")
        if name in reserved:
            raise UserError(f"transfer sets '{name}' itself. Leave it out of --training.")
        overrides[name] = value
    return overrides
