"""`ssl-trainers compare`."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.comparing import DEFAULT_METHODS, compare
from ssl_trainers.api.entrants import Comparison
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.runtime import Runtime
from ssl_trainers.evaluation.contest import remarks


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers compare --data DATA [--val-data DATA] --out DIR [flags]"
    parser.add_data("--data", f"to pretrain on: {DATA_HELP}")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the runs and the report")
    parser.add_data("--val-data", "labelled, to test on; cross-validated if alone", required=False)
    parser.add_data("--labelled-data", "to learn classes from, if --data has none", required=False)
    parser.add_argument(
        "--methods", nargs="+", metavar="METHOD", help=f"(default: {' '.join(DEFAULT_METHODS)})"
    )
    parser.add_image_root()
    parser.add_settings("the same for every method", Comparison)
    parser.add_settings("where and how it runs; these may change on resuming", Runtime)
    given = parser.given(arguments)
    results = compare(**given)
    print_ranking(results)
    print(f"Open {Path(given['out'], 'report.html')} in a browser.")
    print(f"To train {results['winner']} for longer:\n{results['command']}")


def print_ranking(results: dict[str, Any]) -> None:
    print(results["protocol"])
    entries = results["ranking"]
    longest = max(len(entry["method"]) for entry in entries)
    for entry in entries:
        figure = f"effective rank {entry['effective_rank']:6.1f}"
        if entry["accuracy"] is not None:
            figure = "{:.3f} ({:.3f} to {:.3f})".format(
                entry["accuracy"], *entry["accuracy_interval"]
            )
        print(
            f"  {entry['method']:{longest}}  {entry['model']:9} {figure}  {remarks(entry)}".rstrip()
        )
    for entry in entries:
        for warning in entry.get("warnings", []):
            print(f"{entry['method']}: {warning}")
    for method, reason in results["failed"].items():
        print(f"{method} failed: {reason}")
