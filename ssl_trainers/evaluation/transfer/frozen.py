"""kNN and linear probes on features that are computed once."""

import numpy as np

from ssl_trainers.core.method.features import feature_extractor
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import groups_of
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.transfer.protocol import Attempt, Protocol
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.evaluators.probes import classifiers
from ssl_trainers.evaluators.probes.few_labels import accuracy_by_labels
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.preprocess.views import fixed_views
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import TrainingDiverged

_MOST_KEPT_BYTES = 500e6  # of the features of starts other than the current one
Start = int | None  # the seed of a random start; None is the trained one


class FrozenProbes:
    def __init__(self, source: StoredRun, protocol: Protocol, unlabelled: ImageSet) -> None:
        """`unlabelled` gives the random start its batch-norm statistics."""
        self._protocol, self._run = protocol, source.load()
        self._extract = feature_extractor(
            self._run.engine, self._run.networks, protocol.layers, protocol.pool
        )
        self._fit, settings = classifiers.fitter(protocol.mode, protocol.class_weights)
        self._settings = [protocol.neighbours] if protocol.neighbours else settings
        self._setting_name = "neighbours" if protocol.mode == "knn" else "penalty"
        self._random_start = RandomStarts(self._run, unlabelled)
        self._start: Start = None
        self._weights = self._run.weights
        self._kept: dict[tuple[Start, str], dict[int, Arrays]] = {}  # by stored row
        self._kept_bytes = 0

    def attempt(self, split: Split, untrained: bool) -> Attempt:
        protocol, known, tested = self._protocol, split.known, split.tested
        start = split.seed if untrained else None
        features, fitted = self.features(known, start), {}
        for layer in protocol.layers:
            if split.seed == protocol.seed and split.fold in (None, 1):
                log.info(f"  fitting {layer}: {features[layer].shape[1]} values for each label")
            fitted[layer] = classifiers.fit_tuned(
                *(self._fit, self._settings, features.pop(layer), known.labels, split.seed),
                groups_of(known),
                protocol.class_weights,
            )

        sums = {layer: np.zeros((len(tested), len(tested.classes))) for layer in fitted}
        for number, view in enumerate(
            fixed_views(known.size, protocol.test_crop, protocol.ten_crop)
        ):
            seen = (
                self._extract(self._weights, tested, view)
                if number
                else self.features(tested, start)
            )
            for layer, values in seen.items():
                probabilities = fitted[layer].predict(values)  # a fold may lack the last classes
                sums[layer][:, : probabilities.shape[1]] += probabilities
        # Reversed, so that a tie goes to the deepest layer.
        best = max(reversed(fitted), key=lambda layer: fitted[layer].held_out_accuracy or 0)
        predictions = {layer: total.argmax(axis=1) for layer, total in sums.items()}
        return Attempt(predictions, best, {self._setting_name: fitted[best].setting})

    def with_fewer_labels(
        self, split: Split, untrained: bool, attempt: Attempt
    ) -> dict[int, float]:
        known, tested = (
            (self.features(images, split.seed if untrained else None)[attempt.layer], images.labels)
            for images in (split.known, split.tested)
        )
        setting = attempt.chosen[self._setting_name]
        return accuracy_by_labels(self._fit, setting, known, tested, split.seed)

    def features(self, images: ImageSet, start: Start) -> Arrays:
        """Of the central view. Folds and repeats share them."""
        self._begin(start)
        kept, rows = self._kept.setdefault((start, images.source), {}), images.rows.tolist()
        if missing := [position for position, row in enumerate(rows) if row not in kept]:
            (centre,) = fixed_views(images.size, self._protocol.test_crop)
            new = self._extract(self._weights, images.subset(np.array(missing)), centre)
            if not all(np.isfinite(values).all() for values in new.values()):
                raise TrainingDiverged("The features are not finite. Take an earlier --checkpoint.")
            self._kept_bytes += sum(values.nbytes for values in new.values())
            for number, position in enumerate(missing):
                kept[rows[position]] = {layer: values[number] for layer, values in new.items()}
        return {
            layer: np.stack([kept[row][layer] for row in rows]) for layer in self._protocol.layers
        }

    def _begin(self, start: Start) -> None:
        if start == self._start:
            return
        self._start = start
        self._weights = self._run.weights if start is None else self._random_start(start)
        if self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept, self._kept_bytes = {}, 0
