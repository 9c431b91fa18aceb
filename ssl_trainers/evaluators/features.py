"""This evaluator follows a backbone's features during training, with or without labels."""

import math

import numpy as np

from ssl_trainers.core.logs.diagnosis import RANK_TAG, SPREAD_TAG
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.training.monitors import Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import groups_of, stratified_folds
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.evaluators.base import Evaluator, Training
from ssl_trainers.evaluators.feature_space import illustrate
from ssl_trainers.evaluators.probes.few_labels import Labelled, predictions_by_labels
from ssl_trainers.metrics.geometry import effective_rank, spread, unit_rows
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.tasks.classifiers import nearest_neighbours
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

PROBE_TAG, PROBE_SIZE_TAG = "probe/knn_accuracy", "probe/test_images"
BY_LABELS_PREFIX = "probe_by_labels_per_class/"
NEIGHBOURS = 20
_MOST_IMAGES, _FEWEST_IMAGES, _VIDEOS = 1000, 250, 32
_PIXELS = _MOST_IMAGES * 32 * 32
_QUERIES_SHOWN, _NEIGHBOURS_SHOWN = 8, 7


class FeatureQuality(Evaluator):
    """This evaluator logs the features' rank and spread, a kNN probe, and nearest neighbours.

    The probe learns from --labelled-data. With `uses_any_labels`, it otherwise takes the classes
    that the training and validation sets happen to have.
    """

    time_share = 0.05

    def __init__(self, *, uses_any_labels: bool = True) -> None:
        self._uses_any_labels = uses_any_labels

    def prepare(self, training: Training) -> None:
        self.training, images, labelled = training, training.images, self._labelled_sets(training)
        usual = min(max(_PIXELS // math.prod(images.size), _FEWEST_IMAGES), _MOST_IMAGES)
        count = training.runtime.monitor_images or (_VIDEOS if images.noun == "videos" else usual)
        if len(labelled) == 1:
            (only,) = labelled
            folds = stratified_folds(only.labels, 3, seed=0, groups=groups_of(only))
            labelled = [only.subset(positions) for positions in folds[0]] if folds else []
        # Files are cut into tiles only now, so that the tiles of one file stay on one side.
        self._sample, *self._probe_sets = (
            random_subset(one.each_tile(), size)
            for one, size in zip((images, *labelled), (count, count, -(-count // 2)), strict=False)
        )

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        outputs = getattr(run.trainer.backbone, "output", None)
        has_features = isinstance(outputs, dict) and FEATURES in outputs
        if not has_features or self.training.runtime.monitor_images == 0:
            return Observation()
        sample = self._sample
        features = run.features(sample)
        if not np.isfinite(features).all():  # The loop reports what diverged.
            return Observation()
        scalars = {RANK_TAG: effective_rank(features), SPREAD_TAG: spread(features)}
        pictures = {"features/neighbours": _neighbours(features, sample)}
        if self._probe_sets and all(self._probe_sets):
            support, queries = self._probe_sets
            is_same = support.pixels is sample.pixels and np.array_equal(support.rows, sample.rows)
            of_support = features if is_same else run.features(support)
            of_queries = run.features(queries)
            scalars |= _probe((of_support, support.labels), (of_queries, queries.labels), is_last)
            if not sample.classes:  # A plot that is coloured by class says more.
                features, sample = of_support, support
        if is_last:
            pictures |= illustrate(self.training.folder.tensorboard, features, sample, run.step)
        return Observation(scalars, pictures)

    def _labelled_sets(self, training: Training) -> list[ImageSet]:
        """Return no set, or a support set and a query set, or one set for both."""
        validation = training.val_data
        if training.open_labelled_data:
            support = training.open_labelled_data().labelled()
            if not (validation and validation.classes):
                return [support]
            return [support, validation.labelled_like(support.classes)]
        # Nobody asked for a probe by name, so labels that cannot serve are no error.
        if validation is None or not self._uses_any_labels:
            return []
        if len(validation.classes) < 2:
            log.info(f"No kNN probe: {validation.source} does not have two classes.")
            return []
        try:
            support = training.images.labelled()
            return [support, validation.labelled_like(support.classes)]
        except UserError:
            log.info(
                f"{training.images.source} lacks the classes of --val-data, so the kNN probe "
                "learns from two thirds of --val-data. --labelled-data would give it its own."
            )
            return [validation.labelled()]


def _probe(support: Labelled, queries: Labelled, is_last: bool) -> dict[str, float]:
    votes = next(nearest_neighbours(*support, [NEIGHBOURS]))(queries[0])
    scalars = {PROBE_TAG: float(np.mean(votes.argmax(axis=1) == queries[1]))}
    if is_last:
        curve = predictions_by_labels(nearest_neighbours, NEIGHBOURS, support, queries[0], seed=0)
        for count, found in curve.items():
            scalars[f"{BY_LABELS_PREFIX}{count}"] = float(np.mean(found == queries[1]))
    return scalars | {PROBE_SIZE_TAG: len(votes)}


def _neighbours(features: np.ndarray, images: ImageSet) -> Montage:
    """Show a row for each of a few images, followed by their nearest neighbours."""
    unit = unit_rows(features)
    queries = evenly_spaced(len(unit), _QUERIES_SHOWN)
    similarity = unit[queries] @ unit.T
    similarity[np.arange(len(queries)), queries] = np.inf
    nearest = np.argsort(-similarity, axis=1, kind="stable")[:, : 1 + _NEIGHBOURS_SHOWN]
    return Montage(images.take(nearest.ravel()) * (2 / images.white) - 1, *nearest.shape)
