"""`ssl-trainers resume RUN`."""

from ssl_trainers.api.train import resume
from ssl_trainers.cli.parser import Parser
from ssl_trainers.cli.train import print_outcome
from ssl_trainers.core.config.runtime import Runtime


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--steps", metavar="N", help="a new, greater length for the whole run")
    parser.add_data("--data", "where the run's data is now, if it has moved", required=False)
    parser.add_argument("--out", metavar="BRANCH", help="carry on in a new folder, and keep RUN")
    parser.add_argument(
        "--checkpoint", metavar="STEP", help="where the branch starts; by default at the newest"
    )
    parser.add_settings("where and how it runs; by default as before", Runtime)
    given = parser.given(arguments)
    print_outcome(given.get("out", given["run"]), resume(**given))
