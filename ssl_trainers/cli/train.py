"""`ssl-trainers train METHOD`."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from ssl_trainers.api.training import train
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.diagnosis import RANK_TAG, SPREAD_TAG
from ssl_trainers.core.runtime import Runtime
from ssl_trainers.engines.startup import BACKENDS, choose_backend, prepare
from ssl_trainers.evaluation.watching import PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.trainers.registry import METHODS, find_method


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers train METHOD --data DATA --out RUN [flags]"
    parser.add_argument("method", metavar="METHOD", help="or the dotted path of a Trainer class")
    parser.add_data("--data", DATA_HELP)
    parser.add_argument("--out", required=True, metavar="RUN", help="the run folder")
    parser.add_data(
        "--val-data",
        "held-out images, for the method's own measure and a kNN probe",
        required=False,
    )
    parser.add_data("--labelled-data", "the probe's labels, if --data has none", required=False)
    parser.add_image_root()
    parser.add_argument("--val-image-root", metavar="DIR", help="by default --image-root")
    parser.add_argument("--config", metavar="FILE", help="YAML with any of the settings below")
    if arguments and not arguments[0].startswith("-"):
        _prepare_backend(arguments)
        name, trainer_class = find_method(arguments[0])
        parser.prog += f" {name}"
        parser.description = inspect.getdoc(trainer_class)
        parser.add_settings(f"settings of {name}", trainer_class.config_class)
    elif {"-h", "--help"}.isdisjoint(arguments):
        parser.error(f"Name the method first: {', '.join(METHODS)}")
    else:
        summaries = (f"  {name:18}{trainer.__doc__}" for name, trainer in METHODS.items())
        parser.epilog = "\n".join(
            ["methods ('train METHOD --help' lists the settings):", *summaries]
        )
    parser.add_settings("where and how it runs; these may change on resuming", Runtime)
    given = parser.given(arguments)
    print_outcome(given["out"], train(**given))


def print_outcome(run: str, results: dict[str, Any]) -> None:
    if not results:  # a worker other than the chief
        return
    print(f"{run} has finished at step {results['step']:,}.")
    for name, value in results.get("validation", {}).items():
        print(f"validation {name}: {value:.4f}")
    if PROBE_TAG in results:
        tested = results[PROBE_SIZE_TAG]
        print(f"kNN probe: {results[PROBE_TAG]:.3f} on {tested:,} held-out examples")
    if RANK_TAG in results:
        print(f"features: effective rank {results[RANK_TAG]:.1f}, spread {results[SPREAD_TAG]:.2f}")
    for warning in results["warnings"]:
        print(f"warning: {warning}")
    if suspects := results.get("suspects"):
        print(f"Examples to check, the most doubtful first: {Path(run, suspects)}")
    if best := results.get("best"):
        print("--checkpoint best is step {step:,}: KID {kid:.4g} by {extractor}".format(**best))
    print(f"To look at it: tensorboard --logdir {shlex.quote(run)}")


def _prepare_backend(arguments: list[str]) -> None:
    """Importing a user's method may import Keras, which fixes the engine."""
    if "." in arguments[0]:
        early = Parser("ssl-trainers train", add_help=False)
        early.add_argument("--backend", choices=BACKENDS, default=None)
        prepare(choose_backend(early.parse_known_args(arguments)[0].backend))
