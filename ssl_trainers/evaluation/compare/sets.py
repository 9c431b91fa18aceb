"""`compare` and `sweep` open their sets, and decide which to learn from and which to test on."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.evaluation.compare.scoring import Labels, Scoring
from ssl_trainers.evaluators.probes.splits import LabelledSets, Split
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classifiers import ENOUGH_HELD_OUT
from ssl_trainers.trainers.registry import METHODS, Method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

SUPERVISED = ("supervised", "video-supervised")
LEAK = (
    "learns from the labels of --data, so cross-validation would test it on labels that it has "
    "seen. Give --val-data."
)


class OpenedSets(NamedTuple):
    images: ImageSet  # to pretrain on
    labels: Labels | None
    sets: LabelledSets | None
    splits: list[Split]  # None of them holds the test set.
    warnings: list[str]

    def would_leak_to(self, method: Method) -> bool:
        sets = self.sets
        is_held_out_of_data = (
            sets and not sets.validation and sets.labelled.source == self.images.source
        )
        return bool(method.needs_labels and is_held_out_of_data)


def supervised_for(methods: Iterable[Method]) -> Method:
    """Return the supervised method for the kind of data that `methods` take."""
    return METHODS[SUPERVISED[any(one.data_spec_class.kind == "videos" for one in methods)]]


def open_sets(
    supervised: Method,
    sources: Sources,
    test_data: str | None,
    scoring: Scoring,
    reading: dict[str, Any],
    runtime: Runtime,
    image_size: tuple[int, ...] | None,
) -> OpenedSets:
    """Open the sets as the `supervised` method would, and split those with labels."""
    config = supervised.config_class.parse(reading | {"image_size": image_size})
    options = {"image_root": sources.image_root, "cache_gb": runtime.cache_gb}
    task = scoring.protocol.make_task()
    if supervised.data_spec_class.kind == "videos" and not task.has_classes:
        raise UserError("Methods for videos are ranked by classes. Give --task classes.")
    spec = replace(supervised.data_spec(config), opening=task.opening)
    images = spec.open(sources.data, None, **options)

    @cache
    def open_data(path: str) -> ImageSet:
        alike = replace(spec, config=config.with_reading_of(images.reading))
        return images if path == sources.data else alike.open(path, images.info(), **options)

    labels = _labels(sources, test_data, open_data, task)
    if not labels:
        if scoring.protocol.trains_a_network:
            raise UserError("--mode finetune needs labels. Give --labelled-data.")
        return OpenedSets(images, None, None, [], [])
    train, validation, test = (open_data(path) if path else None for path in labels)
    assert train
    sets = LabelledSets.of(train, validation, test, scoring)
    warnings = sets.warn_of_leaks(images)
    splits = sets.splits(ENOUGH_HELD_OUT)
    return OpenedSets(images, labels, sets, splits, warnings + sets.warn_of_untested(splits))


def _labels(
    sources: Sources, test: str | None, open_data: Callable[[str], ImageSet], task: Task
) -> Labels | None:
    """Decide which of the named sets train the classifier, and which test it."""

    def targets_of(path: str) -> set[str]:
        """Return the classes, or else what stands for any target."""
        images = open_data(path)
        if images.classes or not images.listing:
            return set(images.classes)
        with suppress(UserError):  # If this set must have targets, it is refused later.
            return set(task.listed_labels(path, images.listing)) - {NO_CLASS}
        return set()

    validation = sources.val_data
    if validation and task.has_classes and not targets_of(validation):
        log.warning(f"{validation} has no labels, so nothing is tested on it.")
        validation = None
    if sources.labelled_data:
        return Labels(sources.labelled_data, validation, test)
    own = targets_of(sources.data)
    if validation and not own & targets_of(validation):
        return Labels(validation, None, test)
    is_labelled = validation or test or len(own) > 1 or not task.has_classes
    return Labels(sources.data, validation, test) if is_labelled else None
