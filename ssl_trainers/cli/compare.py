"""`ssl-trainers compare` trains several methods and ranks them."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.compare import DEFAULT_METHODS, compare
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.evaluation.compare.candidates import Comparison
from ssl_trainers.evaluation.compare.ranking import remarks
from ssl_trainers.metrics.scores import further_metrics


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("--data", "DATA", f"the images to pretrain on: {DATA_HELP}")
    parser.require("--out", "DIR", "the folder for the runs and the report")
    parser.add("--val-data", "DATA", "labelled test images; if alone, cross-validated", main=True)
    methods = (
        "the methods to train; an ONNX file, or a name with a slash, which is a run or weights on "
        f"Hugging Face, is ranked as it is (default: {' '.join(DEFAULT_METHODS)})"
    )
    parser.add("--methods", "METHOD", methods, main=True, nargs="+")
    parser.add("--labelled-data", "DATA", "images to learn classes from, if --data has none")
    parser.add("--test-data", "DATA", "a test set for the winner and the references, used last")
    parser.add_image_root()
    add_settings(parser, Comparison, ImageSettings, Runtime)
    given = parser.given(arguments)
    results = compare(**given)
    print_ranking(results)
    if "test" in results:
        print("On the test set:")
        print_ranking(results["test"])
    print(f"Open {Path(given['out'], 'report.html')} in a browser.")
    print("{advice}:\n{command}".format(**results))


def print_ranking(results: dict[str, Any]) -> None:
    print(results["protocol"])
    entries, metric = results["ranking"], results["metric"]
    longest = max(len(entry["method"]) for entry in entries)
    for entry in entries:
        if entry[metric] is None:
            figure = f"effective rank {entry['effective_rank']:6.1f}"
        else:
            figure = "{} {:.3f} ({:.3f} to {:.3f})".format(
                metric, entry[metric], *entry[f"{metric}_interval"]
            )
            figure += "".join(
                f"  {title} {entry[k]:.3f}" for k, title in further_metrics(entry, metric).items()
            )
        print(
            f"  {entry['method']:{longest}}  {entry['model']:9} {figure}  {remarks(entry)}".rstrip()
        )
    for entry in entries:
        for warning in entry.get("warnings", []):
            print(f"{entry['method']}: {warning}")
    for warning in results.get("warnings", []):
        print(f"warning: {warning}")
    for method, reason in results.get("failed", {}).items():
        print(f"{method} failed: {reason}")
