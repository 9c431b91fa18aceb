"""The gain of a run's features over those of the same network from a random start."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.pixels import PixelProbes
from ssl_trainers.evaluation.transfer.protocol import ProbeResult, TransferProtocol
from ssl_trainers.evaluation.transfer.trained import TrainedProbes
from ssl_trainers.evaluators.probes.splits import Split, scores_of
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.tasks.base import Task, Tested
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log

Probes = FrozenProbes | PixelProbes | TrainedProbes


def probes_of(
    source: StoredRun, protocol: TransferProtocol, unlabelled: ImageSet, sources: Sources, out: Path
) -> Probes:
    """Choose the protocol's probes. `unlabelled` gives a random start its batch-norm statistics."""
    if protocol.trains_a_network:
        return TrainedProbes(source, protocol, unlabelled, sources, out)
    return (PixelProbes if protocol.make_task().is_dense else FrozenProbes)(
        source, protocol, unlabelled
    )


@dataclass(frozen=True)
class Gain:
    """The results of both starts, each with one item per split. The baseline may be empty."""

    task: Task
    splits: Sequence[Split]
    pretrained: Sequence[ProbeResult]
    baseline: Sequence[ProbeResult]

    @classmethod
    def measure(cls, task: Task, probes: Probes, splits: Sequence[Split], baseline: bool) -> "Gain":
        log.info("From the pretrained weights")
        pretrained = [probes.fit_and_predict(split, untrained=False) for split in splits]
        if not baseline:
            return cls(task, splits, pretrained, [])
        log.info("From a random start")
        untrained = [probes.fit_and_predict(split, untrained=True) for split in splits]
        return cls(task, splits, pretrained, untrained)

    def summary(self) -> dict[str, Any]:
        """Return the entries of results.json."""
        ours = self._by_start["pretrained"]
        entries = self._entries(self.pretrained, ours)
        if self.baseline:
            theirs = self._by_start["random start"]
            entries |= {f"baseline_{k}": v for k, v in self._entries(self.baseline, theirs).items()}
            for name, metric in {"gain": self.task.metric, **ours.further_gains}.items():
                entries[name], entries[f"{name}_interval"] = ours.gain_over(theirs, metric)
        counts = {"training_images": len(self.splits[0].train), "test_images": ours.count}
        return entries | counts | {"metric": self.task.metric}

    def plot(self, stem: Path) -> None:
        starts = zip(self._by_start.items(), (self.pretrained, self.baseline), strict=False)
        panels = {
            title: Tested(
                scores, [(s.test, r.model) for s, r in zip(self.splits, own, strict=True)]
            )
            for (title, scores), own in starts
        }
        self.task.plot(stem, panels, self.splits[0].test.info())

    @cached_property
    def _by_start(self) -> dict[str, Scores]:
        starts = {"pretrained": self.pretrained, "random start": self.baseline}
        return {title: self._scores(results) for title, results in starts.items() if results}

    def _scores(self, results: Sequence[ProbeResult], layer: str | None = None) -> Scores:
        """Score the predictions from `layer`, by default from the one that each split chose."""
        predictions = [result.predictions[layer or result.layer] for result in results]
        return scores_of(self.splits, predictions, self.task)

    def _entries(self, results: Sequence[ProbeResult], scores: Scores) -> dict[str, Any]:
        first, metric = results[0], self.task.metric
        layers = list(first.predictions)
        by_layer = [self._scores(results, layer) for layer in layers] if layers[1:] else [scores]
        return self.task.summary(scores, self.splits[0].test.info()) | {
            "layer": statistics.mode(result.layer for result in results),
            f"layer_{metric}": {n: s.mean(metric) for n, s in zip(layers, by_layer, strict=True)},
            "chosen": {n: statistics.mode(r.chosen[n] for r in results) for n in first.chosen},
        }
