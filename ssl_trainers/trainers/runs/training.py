"""Executing a plan opens the data, trains with the evaluators, and stores the results."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ssl_trainers.core.logs.diagnosis import diagnose
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.resumed_data import open_as_first_trained
from ssl_trainers.core.training.job import NO_PREPARATION
from ssl_trainers.datasets.cache.entries import hold
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluators.base import Training, named_evaluators
from ssl_trainers.evaluators.probes.splits import held_out_apart
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.distill.taught import TaughtConfig
from ssl_trainers.trainers.runs import launch
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.teaching import teach
from ssl_trainers.utils.console import log, silently
from ssl_trainers.utils.files import write_json


def execute_plan(plan: Plan) -> dict[str, Any]:
    """Return the run's results.json. Workers other than the chief return nothing."""
    is_chief = plan.cluster.is_chief
    with launch.writing(plan), nullcontext() if is_chief else silently():
        plan = launch.reconcile_with_run(plan)
        opened, images = open_as_first_trained(plan.run, partial(_open_training_set, plan))
        start_engine, preparation = cache(lambda: plan.runtime.start(plan.cluster)), NO_PREPARATION
        if isinstance(plan.config, TaughtConfig):
            images, preparation = teach(plan, opened, images, start_engine)
        trainer = launch.make_trainer(plan, images)
        training, warnings = _sets_for_evaluators(plan, trainer, opened, images)
        evaluators = [*trainer.evaluators(), *named_evaluators(plan.runtime.evaluators)]
        if plan.runtime.evaluators and not training.validation:
            log.warning("Without --val-data, --evaluators has no held-out images to evaluate.")
        for evaluator in evaluators:
            evaluator.prepare(training)
        engine, monitors = start_engine(), evaluators if is_chief else ()
        networks = launch.train(plan, trainer, images, engine, monitors, preparation)
        if not is_chief:
            return {}

        lines, checkpoint = plan.run.metrics(), plan.run.checkpoint()
        is_logged = lines and lines[-1]["step"] == checkpoint.step  # unless that line is damaged
        last = lines[-1] if is_logged else {"seconds": checkpoint.seconds}
        results: dict[str, Any] = {k: v for k, v in last.items() if not k.startswith("validation/")}
        warnings += diagnose(lines, trainer, checkpoint.step).values()
        results |= {"step": checkpoint.step, "warnings": warnings}
        finished = LoadedRun(engine, networks).at(checkpoint)
        for evaluator in evaluators:
            if training.validation:
                figures = evaluator.evaluate(finished, training.validation)
                results.setdefault("validation", {}).update({k: float(figures[k]) for k in figures})
            results |= evaluator.finish(finished)
        earlier = plan.run.results()  # A fine-tuned run also holds its transfer's figures.
        results = earlier | results if earlier.get("step") == results["step"] else results
        write_json(plan.run.results_file, results)
        return results


def rehearse(plan: Plan) -> None:
    """Open the data and build the networks, to refuse a plan that cannot start. Write nothing."""
    _, images = _open_training_set(plan)
    config = launch.config_for(plan, images)
    if not isinstance(config, TaughtConfig):  # A student's heads depend on its teacher's outputs.
        plan.runtime.start(plan.cluster)  # Devices cannot be chosen once a variable exists.
        Networks(plan.trainer_class(config, images.info()))


def _sets_for_evaluators(
    plan: Plan, trainer: Trainer[Any], opened: ImageSet, selected: ImageSet
) -> tuple[Training, list[str]]:
    """Return the evaluators' data, and warnings of images in both training and validation."""
    # A pretext task may cut its examples in its own way; a classifier only leaves some out.
    images = selected if plan.data_spec.needs_labels else opened
    open_alike = partial(_open, replace(plan, config=trainer.config), like=trainer.data)
    sources, val_data, warnings = plan.sources, plan.data_spec.held_out_examples(opened), []
    if sources.val_data:
        val_data = open_alike(sources.val_data, root=sources.val_image_root)
        warnings = [] if plan.data_spec.kind == "people" else warn_of_overlap(images, val_data)
        warnings += held_out_apart(images, val_data, None)[1]
    validation = val_data and plan.data_spec.evaluation_examples(val_data, trainer.data)
    labelled = partial(open_alike, sources.labelled_data) if sources.labelled_data else None
    sets = images, val_data, validation, labelled, selected
    return Training(plan.run, plan.runtime, *sets), warnings


def _open_training_set(plan: Plan) -> tuple[ImageSet, ImageSet]:
    opened = _open(plan, plan.sources.data)
    return opened, _debug_subset(plan, plan.data_spec.training_examples(opened))


def _open(
    plan: Plan, source: str, like: DataInfo | None = None, root: str | None = None
) -> ImageSet:
    hold(source)  # data that was given from Python lives in the cache
    options = {"image_root": root or plan.sources.image_root, "cache_gb": plan.runtime.cache_gb}
    images = plan.data_spec.open(source, like, **options)
    return _debug_subset(plan, images.showing(plan.runtime.show_channels))


def _debug_subset(plan: Plan, images: ImageSet) -> ImageSet:
    most = plan.config.most_examples
    return random_subset(images, most) if most and most < len(images) else images
