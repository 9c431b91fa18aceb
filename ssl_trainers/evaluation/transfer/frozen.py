"""kNN and linear probes on features that are computed once."""

from dataclasses import replace
from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.transfer.protocol import ProbeResult, TransferProtocol
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.evaluators.probes.few_labels import predictions_by_labels
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.preprocess.views import fixed_views
from ssl_trainers.tasks.base import Probe, having_learned
from ssl_trainers.tasks.classifiers import fitter
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import TrainingDiverged

_MOST_KEPT_BYTES = 500e6  # of the features of starts other than the current one
Start = int | None  # the seed of a random start; None is the trained one


class FrozenProbes:
    def __init__(self, source: StoredRun, protocol: TransferProtocol, unlabelled: ImageSet) -> None:
        """`unlabelled` gives the random start its batch-norm statistics."""
        self._protocol, self.run = protocol, source.load()
        self._encoder = self.run.encoder(protocol.layers, protocol.pool)
        self._task = protocol.make_task()
        self._random_start = RandomStarts(self.run, unlabelled)
        self._start: Start = None
        self._kept: dict[tuple[Start, str], dict[int, Arrays]] = {}  # by stored row
        self._kept_bytes = 0
        self._on_all_labels: dict[str, Probe] = {}

    def fit(self, split: Split, untrained: bool) -> tuple[dict[str, Probe], str]:
        """Return a probe for each layer, and the layer that did best on held-out labels."""
        protocol, is_first = self._protocol, split.seed == self._protocol.seed
        # The probes on all the labels are kept as a run, and are also validated and tested.
        is_shared = is_first and split.fold is None and not untrained
        if not (probes := dict(self._on_all_labels) if is_shared else {}):
            features = self.features(split.train, split.seed if untrained else None)
            for layer in protocol.layers:
                if is_first and split.fold in (None, 1):
                    log.info(f"  fitting {layer}: {features[layer].shape[1]} values for each label")
                probes[layer] = self._task.fit_probe(features.pop(layer), split.train, split.seed)
        if is_shared:
            self._on_all_labels = probes
        # Reversed, so that a tie goes to the deepest layer.
        return probes, max(reversed(probes), key=lambda layer: probes[layer].validation_score or 0)

    def fit_and_predict(self, split: Split, untrained: bool) -> ProbeResult:
        protocol, test, start = self._protocol, split.test, split.seed if untrained else None
        probes, best = self.fit(split, untrained)
        views = fixed_views(test.size, protocol.test_crop, protocol.ten_crop)
        means: dict[str, Any] = dict.fromkeys(probes, 0.0)
        for number, view in enumerate(views):
            seen = (
                self._encoder(self.run.engine, test, view) if number else self.features(test, start)
            )
            for layer, values in seen.items():
                means[layer] += probes[layer].predict(values).astype(np.float64) / len(views)
        data = split.train.info()
        predictions = {
            layer: self._task.decode(mean, having_learned(data, probes[layer].learned))
            for layer, mean in means.items()
        }
        return ProbeResult(predictions, best, probes[best].chosen)

    def with_fewer_labels(
        self, split: Split, untrained: bool, result: ProbeResult
    ) -> dict[int, np.ndarray]:
        """Map labels per class to the predictions [draws, N] of the classifier of `result`."""
        if not self._task.has_classes:
            return {}
        fit, _ = fitter(self._protocol.mode, self._protocol.class_weights)
        train, test = (
            (self.features(images, split.seed if untrained else None)[result.layer], images.labels)
            for images in (split.train, split.test)
        )
        (setting,) = result.chosen.values()
        return predictions_by_labels(fit, setting, train, test[0], split.seed)

    def features(self, images: ImageSet, start: Start) -> Arrays:
        """Return the features of the central view, by layer. Folds and repeats share them."""
        self._begin(start)
        kept, rows = self._kept.setdefault((start, images.source), {}), images.rows.tolist()
        if missing := [position for position, row in enumerate(rows) if row not in kept]:
            (centre,) = fixed_views(images.size, self._protocol.test_crop)
            new = self._encoder(self.run.engine, images.subset(np.array(missing)), centre)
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
        weights = self.run.weights if start is None else self._random_start(start)
        self._encoder = replace(self._encoder, weights=weights)
        if self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept, self._kept_bytes = {}, 0
