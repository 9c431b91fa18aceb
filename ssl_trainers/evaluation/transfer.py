"""A run's features under a classifier, beside the same network from a random start."""

from pathlib import Path
from typing import Any

from ssl_trainers.console import log
from ssl_trainers.core.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.features import feature_extractor
from ssl_trainers.evaluation.frozen import probe_frozen
from ssl_trainers.evaluation.protocol import Attempt, Protocol
from ssl_trainers.evaluation.scores import classification_scores, gain_interval
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.evaluation.trained import plan_both, train_and_test

_STARTS = ("From the pretrained weights", "From a random start")


def attempt_both(
    source: StoredRun,
    protocol: Protocol,
    training: ImageSet,
    test: ImageSet,
    sources: Sources,
    out: Path,
) -> list[Attempt]:
    """The pretrained attempt, then the baseline."""
    attempts = []
    if protocol.trains_a_network:
        plans = plan_both(source, protocol, training, sources, out)
        for start, plan in zip(_STARTS, plans, strict=True):
            log.info(start)
            attempts.append(train_and_test(plan, training, test, protocol))
        return attempts
    run = source.load()
    extract = feature_extractor(run, protocol.layers, protocol.pool)
    untrained = run.networks.initial_weights(protocol.seed)
    for start, weights in zip(_STARTS, (run.weights, untrained), strict=True):
        log.info(start)
        attempts.append(probe_frozen(extract, weights, training, test, protocol))
    return attempts


def transfer_results(pretrained: Attempt, baseline: Attempt, test: ImageSet) -> dict[str, Any]:
    results: dict[str, Any] = {}
    hits = []
    for prefix, attempt in (("", pretrained), ("baseline_", baseline)):
        predictions = attempt.predictions[attempt.layer]
        hits.append(predictions == test.labels)
        figures = {
            **classification_scores(test.labels, predictions, test.classes),
            "layer": attempt.layer,
            "layer_accuracy": {
                layer: float((found == test.labels).mean())
                for layer, found in attempt.predictions.items()
            },
            "chosen": attempt.chosen,
        }
        results |= {prefix + name: value for name, value in figures.items()}
    gain = results["accuracy"] - results["baseline_accuracy"]
    return results | {"gain": gain, "gain_interval": gain_interval(*hits)}
