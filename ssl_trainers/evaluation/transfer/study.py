"""A run's features under a classifier, beside the same network from a random start."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.protocol import Attempt, Protocol
from ssl_trainers.evaluation.transfer.trained import TrainedProbes
from ssl_trainers.evaluators.probes.splits import Split, verdicts_of
from ssl_trainers.metrics.classification import Verdicts, classification_scores
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log

Probes = FrozenProbes | TrainedProbes


class Tested(NamedTuple):
    """One start, with an attempt for each split."""

    splits: Sequence[Split]
    attempts: Sequence[Attempt]

    def verdicts(self, layer: str | None = None) -> Verdicts:
        """By default from the layer that each attempt chose."""
        return verdicts_of(self.splits, [a.predictions[layer or a.layer] for a in self.attempts])


def probes_of(
    source: StoredRun, protocol: Protocol, unlabelled: ImageSet, sources: Sources, out: Path
) -> Probes:
    """`unlabelled` gives the random start its batch-norm statistics."""
    if protocol.trains_a_network:
        return TrainedProbes(source, protocol, unlabelled, sources, out)
    return FrozenProbes(source, protocol, unlabelled)


def attempt_both(probes: Probes, splits: Sequence[Split]) -> list[Tested]:
    """The pretrained start, then the baseline."""
    starts = []
    for untrained, title in enumerate(("From the pretrained weights", "From a random start")):
        log.info(title)
        starts.append(Tested(splits, [probes.attempt(split, bool(untrained)) for split in splits]))
    return starts


def transfer_results(pretrained: Tested, baseline: Tested) -> dict[str, Any]:
    results: dict[str, Any] = {}
    ours, theirs = pretrained.verdicts(), baseline.verdicts()
    for prefix, start, verdicts in (("", pretrained, ours), ("baseline_", baseline, theirs)):
        first, attempts = start.attempts[0], start.attempts
        figures = {
            **classification_scores(verdicts, start.splits[0].known.classes),
            "layer": statistics.mode(attempt.layer for attempt in attempts),
            "layer_accuracy": {n: start.verdicts(n).mean("accuracy") for n in first.predictions},
            "chosen": {n: statistics.mode(a.chosen[n] for a in attempts) for n in first.chosen},
        }
        results |= {prefix + name: value for name, value in figures.items()}
    for name, measure in (("gain", "accuracy"), ("balanced_gain", "balanced_accuracy")):
        results[name], results[f"{name}_interval"] = ours.gain_over(theirs, measure)
    return results | {"training_images": len(pretrained.splits[0].known), "test_images": ours.count}
