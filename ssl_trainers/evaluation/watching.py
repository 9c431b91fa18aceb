"""What is followed of the features while a method trains: their rank and spread, a kNN probe, and
the nearest neighbours of a few images.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ssl_trainers.core.logs.diagnosis import RANK_TAG, SPREAD_TAG
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.training.monitors import Moment, Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import stratified_folds
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.engines.base import Engine
from ssl_trainers.evaluation.features import feature_extractor
from ssl_trainers.evaluators.probes.classifiers import nearest_neighbours
from ssl_trainers.evaluators.probes.few_labels import Labelled, accuracy_by_labels
from ssl_trainers.metrics.geometry import effective_rank, spread, unit_rows
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.stored import LoadedRun

PROBE_TAG, PROBE_SIZE_TAG = "probe/knn_accuracy", "probe/test_images"
BY_LABELS_PREFIX = "probe_by_labels_per_class/"
NEIGHBOURS = 20
_MOST_IMAGES, _FEWEST_IMAGES, _VIDEOS = 1000, 250, 32
_PIXELS = _MOST_IMAGES * 32 * 32
_QUERIES_SHOWN, _NEIGHBOURS_SHOWN = 8, 7

# From the last step's features, their images and that step, to pictures.
Illustrator = Callable[[np.ndarray, ImageSet, int], Mapping[str, Montage]]


class Watched(NamedTuple):
    sample: ImageSet  # of the training data
    gallery: ImageSet | None = None  # the probe's labels
    queries: ImageSet | None = None  # what the probe is tested on

    @classmethod
    def choose(cls, training: ImageSet, labelled: list[ImageSet], count: int | None) -> "Watched":
        """`labelled` is empty, or a set to learn from and one to test on, or one set for both."""
        height, width = training.size
        usual = min(max(_PIXELS // (height * width), _FEWEST_IMAGES), _MOST_IMAGES)
        count = count or (_VIDEOS if training.noun == "videos" else usual)
        if len(labelled) == 1:
            (only,) = labelled
            folds = stratified_folds(only.labels, 3, seed=0)
            labelled = [only.subset(positions) for positions in folds[0]] if folds else []
        sizes = count, -(-count // 2)
        # Only now, so that the tiles of one file stay on one side.
        training, *labelled = (images.each_tile() for images in (training, *labelled))
        return cls(random_subset(training, count), *map(random_subset, labelled, sizes))


class FeatureMonitor(Monitor):
    time_share = 0.05

    def __init__(self, engine: Engine, watched: Watched, illustrate: Illustrator) -> None:
        self._engine, self._watched, self._illustrate = engine, watched, illustrate
        self._extract: Inference | None = None

    def observe(self, moment: Moment) -> Observation:
        outputs = getattr(moment.networks.trainer.backbone, "output", None)
        if not (isinstance(outputs, dict) and FEATURES in outputs):  # none, or a user's own
            return Observation()
        sample, gallery, queries = self._watched
        features = self._features(moment, sample)
        if not np.isfinite(features).all():  # the loop reports what diverged
            return Observation()
        scalars = {RANK_TAG: effective_rank(features), SPREAD_TAG: spread(features)}
        pictures = {"features/neighbours": _neighbours(features, sample)}
        if gallery and queries:
            is_sample = gallery.pixels is sample.pixels and np.array_equal(
                gallery.rows, sample.rows
            )
            known = features if is_sample else self._features(moment, gallery)
            tested = self._features(moment, queries)
            scalars |= _probe((known, gallery.labels), (tested, queries.labels), moment.is_last)
            if not sample.classes:  # colours say more
                features, sample = known, gallery
        if moment.is_last:
            pictures |= self._illustrate(features, sample, moment.step)
        return Observation(scalars, pictures)

    def _features(self, moment: Moment, images: ImageSet) -> np.ndarray:
        run = LoadedRun(self._engine, moment.networks, moment.weights)
        self._extract = self._extract or feature_extractor(run, [FEATURES])
        return self._extract(moment.weights, images, quiet=True)[FEATURES]


def _probe(known: Labelled, tested: Labelled, is_last: bool) -> dict[str, float]:
    votes = next(nearest_neighbours(*known, [NEIGHBOURS]))(tested[0])
    scalars = {PROBE_TAG: float(np.mean(votes.argmax(axis=1) == tested[1]))}
    if is_last:
        curve = accuracy_by_labels(nearest_neighbours, NEIGHBOURS, known, tested, seed=0)
        scalars |= {f"{BY_LABELS_PREFIX}{count}": value for count, value in curve.items()}
    return scalars | {PROBE_SIZE_TAG: len(votes)}


def _neighbours(features: np.ndarray, images: ImageSet) -> Montage:
    """Each row is an image, then those that are nearest to it."""
    unit = unit_rows(features)
    queries = evenly_spaced(len(unit), _QUERIES_SHOWN)
    similarity = unit[queries] @ unit.T
    similarity[np.arange(len(queries)), queries] = np.inf
    nearest = np.argsort(-similarity, axis=1, kind="stable")[:, : 1 + _NEIGHBOURS_SHOWN]
    return Montage(images.take(nearest.ravel()) * (2 / images.white) - 1, *nearest.shape)
