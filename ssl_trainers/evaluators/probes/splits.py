"""This module divides labelled examples into train and test sets, by seeds, folds and groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssl_trainers.core.config.settings import setting
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import (
    FOLDS,
    can_have_groups,
    shared_groups,
    with_groups,
)
from ssl_trainers.datasets.sampling.draws import few_labels, few_per_class
from ssl_trainers.datasets.sources.listing import VOLUME
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classes import Classes
from ssl_trainers.tasks.registry import TaskSettings
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

_CLASSES = Classes()


class SplitSettings(TaskSettings):
    labels: int | None = setting(None, "use only this many labelled images", at_least=1)
    labels_per_class: int | None = setting(
        None, "use only this many labelled images of each class", at_least=1
    )
    seed: int = setting(0, "decides the labels drawn, the folds and the random start", at_least=0)
    repeats: int = setting(
        1, "repeat with this many seeds, and report the mean", at_least=1, at_most=100
    )
    folds: int = setting(FOLDS, "folds of the cross-validation, without --val-data", at_least=2)
    group_by: str | None = setting(
        None, "a column, or DICOM's patient or study: no group is both learned from and tested on"
    )
    class_weights: bool = setting(False, "let each class count alike, in learning and in tuning")

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.repeats)

    @property
    def metric(self) -> str:
        return "balanced_accuracy" if self.class_weights else self.make_task().metric

    def drawn_from(self, images: ImageSet, seed: int) -> ImageSet:
        return few_labels(few_per_class(images, self.labels_per_class, seed), self.labels, seed)


class Split(NamedTuple):
    train: ImageSet
    test: ImageSet
    seed: int = 0
    fold: int | None = None  # as --held-out-fold counts


@dataclass(frozen=True)
class LabelledSets:
    labelled: ImageSet
    validation: ImageSet | None
    test: ImageSet | None
    settings: SplitSettings

    @classmethod
    def of(
        cls,
        labelled: ImageSet,
        validation: ImageSet | None,
        test: ImageSet | None,
        settings: SplitSettings,
    ) -> "LabelledSets":
        task = settings.make_task()
        train = with_groups(task.with_targets(labelled), settings.group_by)
        validation, test = (
            one
            and held_out_apart(train, task.with_targets(one, train.info()), settings.group_by)[0]
            for one in (validation, test)
        )
        return cls(train, validation, test, settings)

    def splits(self, enough: int | None = None) -> list[Split]:
        """Return a split per seed or, with no validation set, per seed and fold.

        Further folds are left out once `enough` examples, and every class, are tested.
        """
        if self.validation:
            return self.whole(self.validation)
        return [split for seed in self.settings.seeds for split in self._folds(seed, enough)]

    def whole(self, test: ImageSet) -> list[Split]:
        """Return a split per seed that trains on the whole labelled set."""
        settings = self.settings
        return [Split(settings.drawn_from(self.labelled, n), test, n) for n in settings.seeds]

    def warn_of_leaks(self, pretraining: ImageSet | None) -> list[str]:
        """Warn of images that sets share, and return the warnings.

        Cross-validated examples are expected among the `pretraining` images.
        """
        warnings = [] if self.validation else warn_of_overlap(self.labelled, self.labelled)
        for held_out in filter(None, (self.validation, self.test)):
            if held_out is self.test and self.validation:
                warnings += warn_of_overlap(self.validation, held_out, "validation")
            warnings += warn_of_overlap(self.labelled, held_out)
            if pretraining and pretraining.source != self.labelled.source:
                warnings += warn_of_overlap(pretraining, held_out, "pretraining")
        return warnings

    def warn_of_untested(self, splits: Sequence[Split]) -> list[str]:
        """Name the classes that `splits`, or the test set, leave out. Return the warnings."""
        warnings = warn_of_untested([split.test for split in splits])
        return warnings + (warn_of_untested([self.test]) if self.test else [])

    def _folds(self, seed: int, enough: int | None) -> list[Split]:
        images, settings, splits = self.labelled, self.settings, list[Split]()
        folds = settings.make_task().folds(images, settings.folds, seed)
        if not folds:
            lack = f"one example{' of each class' * bool(images.classes)}"
            lack = lack if images.groups is None else f"one '{settings.group_by or VOLUME}'"
            raise UserError(
                f"{images.source} has {lack}, so nothing can be held out. Label more, or give "
                "another set to test on, as --val-data."
            )
        test_labels = images.labels[:0]
        for fold, (train, held_out) in enumerate(folds, 1):
            labels = images.labels[held_out]
            wants_more = enough is None or len(test_labels) < enough
            if wants_more or not np.isin(labels, test_labels).all():
                test_labels = np.concatenate([test_labels, labels])
                few = settings.drawn_from(images.subset(train), seed)
                splits.append(Split(few, images.subset(held_out), seed, fold))
        if unseen := {
            images.classes[label]
            for split in splits
            for label in np.setdiff1d(split.test.labels, split.train.labels)
        }:
            log.warning(
                f"These lie in one fold, which cannot learn them: {first_few(sorted(unseen))}."
            )
        return splits


def scores_of(
    splits: Sequence[Split], predictions: Sequence[np.ndarray], task: Task = _CLASSES
) -> Scores:
    """Pool the decoded predictions for the test set of each split."""
    tests = [split.test for split in splits]
    units = [one.rows if one.groups is None else one.groups[one.rows] for one in tests]
    rows = (
        np.concatenate([task.targets(one) for one in tests]),
        np.concatenate(predictions),
        np.unique(np.concatenate(units), return_inverse=True)[1],
        np.repeat([split.seed - splits[0].seed for split in splits], list(map(len, tests))),
        splits[0].fold is not None,
    )
    return task.scores(rows)


def scores_on(
    images: ImageSet, predictions: np.ndarray, column: str | None, task: Task = _CLASSES
) -> Scores:
    """Score one test of a model. The intervals count the groups that `column` names."""
    try:
        images = with_groups(images, column)
    except UserError as error:  # the figures themselves need no groups
        log.warning(f"The intervals count {images.noun}, not each {column}. {error}")
    return scores_of([Split(images, images)], [predictions], task)


def warn_of_untested(test_sets: Sequence[ImageSet]) -> list[str]:
    """Name the classes that none of these sets holds. Return the warning too."""
    if not (untested := _untested(test_sets)):
        return []
    log.warning(
        warning := f"No tested example of {test_sets[0].source} is of {first_few(untested)}, so "
        f"balanced accuracy and macro-F1 say nothing of {len(untested):,} of the "
        f"{len(test_sets[0].classes):,} classes. Label more examples of each."
    )
    return [warning]


def described(splits: Sequence[Split], settings: SplitSettings) -> str:
    """Say how many labels were learned from, and how the model was tested."""
    first = [split for split in splits if split.seed == splits[0].seed]
    labels = round(np.mean([len(split.train) for split in first]))
    test_size = f"{sum(len(split.test) for split in first):,} {first[0].train.noun}"
    how = " by cross-validation" if first[0].fold else ""
    kind = settings.group_by or (first[0].fold and first[0].train.groups is not None and VOLUME)
    groups = f", with each {kind} on one side" if kind else ""
    repeats = f", as a mean over {settings.repeats} seeds" if settings.repeats > 1 else ""
    untested = _untested([split.test for split in first])
    gaps = f", with no test of {first_few(untested)}" if untested else ""
    return f"from {labels:,} labels, tested on {test_size}{how}{groups}{repeats}{gaps}"


def _untested(sets: Sequence[ImageSet]) -> list[str]:
    found = set(np.concatenate([images.labels for images in sets]).tolist())
    return [name for label, name in enumerate(sets[0].classes) if label not in found]


def held_out_apart(
    train: ImageSet, held_out: ImageSet, column: str | None, refuses: bool = True
) -> tuple[ImageSet, list[str]]:
    """Return `held_out` with its groups, and warnings if `train` may have some of them too.

    If it `refuses`, a shared group of the `column` is an error. A shared volume never is.
    """
    has_groups = column is None or can_have_groups(held_out, column)
    try:
        held_out = with_groups(held_out, column) if has_groups else held_out
    except UserError:
        if refuses:
            raise
        has_groups = False
    shared = shared_groups(train, held_out, column) if has_groups else None
    if shared is None:
        warning = (
            f"{held_out.source} names no {column} as {train.source} does, so they may share some."
        )
    elif shared and column and refuses:
        raise UserError(
            f"{shared} Move each to one side, or name one manifest alone, to cross-validate."
        )
    elif shared:
        warning = f"{shared} That flatters the result, so move each to one side."
    else:
        return held_out, []
    log.warning(warning)
    return held_out, [warning]
