"""`ssl-trainers compare`."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.compare import DEFAULT_METHODS, compare
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.evaluation.compare.entrants import Comparison
from ssl_trainers.evaluation.compare.ranking import remarks


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers compare --data DATA [--val-data DATA] --out DIR [flags]"
    parser.add_data("--data", f"to pretrain on: {DATA_HELP}")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the runs and the report")
    parser.add_data("--val-data", "labelled, to test on; cross-validated if alone", required=False)
    parser.add_data("--labelled-data", "to learn classes from, if --data has none", required=False)
    parser.add_data("--test-data", "for the winner and the references, at the end", required=False)
    parser.add_argument(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help="a name with a slash, a run or weights on Hugging Face, is ranked as it is "
        f"(default: {' '.join(DEFAULT_METHODS)})",
    )
    parser.add_image_root()
    parser.add_settings("the same for every method", Comparison)
    parser.add_settings("how images are read", ImageSettings)
    parser.add_settings("where and how it runs; these may change on resuming", Runtime)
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
    entries = results["ranking"]
    longest = max(len(entry["method"]) for entry in entries)
    for entry in entries:
        if entry["accuracy"] is None:
            figure = f"effective rank {entry['effective_rank']:6.1f}"
        else:
            figure = "{:.3f} ({:.3f} to {:.3f})".format(
                entry["accuracy"], *entry["accuracy_interval"]
            )
            figure += "  balanced {balanced_accuracy:.3f}  F1 {macro_f1:.3f}".format(**entry)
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
