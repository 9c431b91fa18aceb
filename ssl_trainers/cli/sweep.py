"""`ssl-trainers sweep METHOD` trains a method with several settings, and ranks them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssl_trainers.api.sweep import sweep
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.cli.train import add_method, given_with_method
from ssl_trainers.core.state.layering import layered
from ssl_trainers.evaluation.sweep.trials import Sweep
from ssl_trainers.report.sweeps import Table, as_cell, sweep_tables, sweep_warnings


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers sweep METHOD --data DATA --vary NAME=A,B,C --out DIR [flags]"
    # None is required here, because --config may state it.
    add_method(parser)
    parser.add("--data", "DATA", f"the images to pretrain on: {DATA_HELP}", main=True)
    values = "a setting and its values, such as lists in [brackets], or LOW..HIGH with --trials"
    parser.add("--vary", "NAME=A,B,C", values, main=True, nargs="+", action="extend")
    parser.add("--out", "DIR", "the folder for the runs and the report", main=True)
    parser.add("--val-data", "DATA", "labelled images to rank by; if alone, cross-validated", True)
    parser.add("--labelled-data", "DATA", "images to learn classes from, if --data has none")
    parser.add("--test-data", "DATA", "a test set for the best trial alone, used last")
    parser.add_image_root()
    given = given_with_method(parser, arguments, Sweep)
    results = sweep(**given)
    for table in sweep_tables(results):
        _print(table)
    for warning in sweep_warnings(results):
        print(f"warning: {warning}")
    out = layered(given.get("config"), given, resolve=False).values["out"]
    print(f"Open {Path(out, 'report.html')} in a browser.")
    print("{advice}:\n{command}".format(**results))


def _print(table: Table) -> None:
    lines: Sequence[Sequence[Any]] = [
        list(table.columns.values()),
        *([as_cell(row.get(key), key) for key in table.columns] for row in table.rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"{table.title}. {table.note}")
    for cells in lines:
        print("  " + "  ".join(map(str.ljust, cells, widths)).rstrip())
    print()
