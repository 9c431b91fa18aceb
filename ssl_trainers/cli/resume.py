"""`ssl-trainers resume RUN` carries on a run with its stored settings."""

from ssl_trainers.api.train import resume
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser
from ssl_trainers.cli.train import print_outcome
from ssl_trainers.core.config.runtime import Runtime


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("run", "RUN", "a run folder")
    parser.add("--steps", "N", "a new, greater length for the whole run", main=True)
    parser.add("--data", "DATA", "where the run's data is, if it has moved")
    parser.add("--out", "DIR", "carry on as a branch in this new folder, and keep RUN as it is")
    parser.add("--checkpoint", "STEP", "where the branch starts; by default at the newest")
    parser.epilog = "A flag that is left out keeps the value that the run has stored."
    add_settings(parser, Runtime)
    given = parser.given(arguments)
    print_outcome(given.get("out", given["run"]), resume(**given))
