"""`ssl-trainers transfer RUN`."""

from typing import Any

from ssl_trainers.api.transfer import transfer
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run(or_weights=True)
    parser.require("--data", "DATA", f"labelled images to learn from: {DATA_HELP}")
    parser.require("--out", "DIR", "the folder for the results; with finetune, also a run")
    validation = "labelled images to test on; by default --data is cross-validated"
    parser.add("--val-data", "DATA", validation, main=True)
    parser.add("--test-data", "DATA", "a test set for the final figure, after every choice is made")
    parser.add_image_root()
    add_settings(parser, TransferProtocol, ImageSettings, Compute)
    given = parser.given(arguments)
    print_comparison(results := transfer(**given))
    details = "Accuracy per class and the plots" if "per_class_accuracy" in results else "Results"
    print(f"{details} are in {given['out']}")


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
    for title, prefix in (("pretrained", ""), ("random start", "baseline_")):
        value, (low, high) = results[prefix + metric], results[f"{prefix}{metric}_interval"]
        layer = f"  from {results[f'{prefix}layer']}" if several_layers else ""
        others = "".join(
            f"  {name} {results[prefix + key]:.3f}"
            for name, key in (("balanced", "balanced_accuracy"), ("macro-F1", "macro_f1"))
            if key in results
        )
        print(f"  {title:13} {metric:8} {value:.3f} ({low:.3f} to {high:.3f}){others}{layer}")
    low, high = results["gain_interval"]
    verdict = ", within noise" if low <= 0 <= high else ""
    print(f"  {'gain':21} {results['gain']:+.3f} ({low:+.3f} to {high:+.3f}){verdict}")
    if several_layers:
        baselines = results[f"baseline_layer_{metric}"]
        for layer, value in results[f"layer_{metric}"].items():
            print(f"  {layer:13} {value:.3f} against {baselines[layer]:.3f}")
    for name, share in results.get("retrieval", {}).items():
        baseline = results["baseline_retrieval"][name]
        print(f"  retrieval {name.replace('_', ' '):7}{share:.3f} against {baseline:.3f}")
