"""`ssl-trainers transfer RUN`."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.transfer import transfer
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.earlier_outputs import holds_probe
from ssl_trainers.evaluation.transfer.protocol import Starts, TransferProtocol
from ssl_trainers.metrics.scores import further_metrics


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run(or_weights=True)
    parser.require("--data", "DATA", f"labelled images to learn from: {DATA_HELP}")
    parser.require("--out", "DIR", "the folder for the results, and a run for predict and export")
    validation = "labelled images to test on; by default --data is cross-validated"
    parser.add("--val-data", "DATA", validation, main=True)
    parser.add("--test-data", "DATA", "a test set for the final figure, after every choice is made")
    parser.add_image_root()
    add_settings(parser, TransferProtocol, Starts, ImageSettings, Compute)
    given = parser.given(arguments)
    print_comparison(results := transfer(**given))
    details = "Accuracy per class and the plots" if "per_class_accuracy" in results else "Results"
    print(f"{details} are in {given['out']}")
    if results["protocol"]["mode"] == "finetune" or holds_probe(Path(given["out"])):
        print("That folder is also a run, for predict, evaluate, embed and export.")


def print_comparison(results: dict[str, Any]) -> None:
    print(f"{results['protocol']['mode']}, {results['tested']} (95% intervals):")
    _print_starts(results)
    if "test" in results:
        print(f"On the test set, {results['test']['tested']}:")
        _print_starts(results["test"])
    for warning in results["warnings"]:
        print(f"warning: {warning}")


def _print_starts(results: dict[str, Any]) -> None:
    metric = results["metric"]
    several_layers = len(results[f"layer_{metric}"]) > 1
    starts = {"pretrained": ""} | ({"random start": "baseline_"} if "gain" in results else {})
    for title, prefix in starts.items():
        value, (low, high) = results[prefix + metric], results[f"{prefix}{metric}_interval"]
        layer = f"  from {results[f'{prefix}layer']}" if several_layers else ""
        others = "".join(
            f"  {name} {results[prefix + key]:.3f}"
            for key, name in further_metrics(results, metric).items()
        )
        print(f"  {title:13} {metric:8} {value:.3f} ({low:.3f} to {high:.3f}){others}{layer}")
    if "gain" in results:
        low, high = results["gain_interval"]
        verdict = ", within noise" if low <= 0 <= high else ""
        print(f"  {'gain':21} {results['gain']:+.3f} ({low:+.3f} to {high:+.3f}){verdict}")

    def of_each_start(key: str, name: str) -> str:
        return " against ".join(f"{results[prefix + key][name]:.3f}" for prefix in starts.values())

    for layer in results[f"layer_{metric}"] if several_layers else ():
        print(f"  {layer:13} {of_each_start(f'layer_{metric}', layer)}")
    for name in results.get("retrieval", {}):
        print(f"  retrieval {name.replace('_', ' '):7}{of_each_start('retrieval', name)}")
