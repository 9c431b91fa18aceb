"""`ssl-trainers check METHOD` runs the conformance suite."""

import sys

from ssl_trainers.api.check import check
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.layering import layered
from ssl_trainers.testing.conformance import CHECKS


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("method", "METHOD", "the dotted path of a Trainer class")
    parser.add("--checks", "NAME", f"the checks to run (default: {' '.join(CHECKS)})", nargs="+")
    parser.add("--config", "FILE", "YAML with settings that the method needs", nargs="+")
    add_settings(parser, Compute)
    given = parser.given(arguments)
    try:
        results = check(**layered(given.pop("config", None), given).values)
    except AssertionError as error:
        sys.exit(f"{given['method']} does not conform.\n{error}")
    print(_summary(given["method"], results))


def _summary(method: str, results: dict[str, str]) -> str:
    """A method conforms only if it has passed every check."""
    others = [
        f"  {name}: {result}"
        for name in CHECKS
        if (result := results.get(name, "not run")) != "passed"
    ]
    if not others:
        return f"{method} conforms."
    passed = len(CHECKS) - len(others)
    return "\n".join(
        [f"{method} passed {passed} of the {len(CHECKS)} checks. The others:", *others]
    )
