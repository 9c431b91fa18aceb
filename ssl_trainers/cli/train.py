"""`ssl-trainers train METHOD` starts a run, or resumes it."""

import inspect
import re
import shlex
from pathlib import Path
from typing import Any

from ssl_trainers.api.train import train
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import Settings
from ssl_trainers.core.logs.diagnosis import RANK_TAG, SPREAD_TAG
from ssl_trainers.core.state.layering import layered
from ssl_trainers.engines.startup import BACKENDS, choose_backend, prepare
from ssl_trainers.evaluators.features import PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.trainers.registry import METHODS, find_method
from ssl_trainers.trainers.runs.planning import run_folder_of
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted
from ssl_trainers.utils.yaml_text import literal

_HELP = {"-h", "--help"}
_NESTED = re.compile(r"--([\w-]+)((?:/[\w-]+)+)(?:=(.*))?", re.DOTALL)


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers train METHOD --data DATA --out RUN [flags]"
    # None is required here, because --config may state it.
    add_method(parser)
    parser.add("--data", "DATA", f"the images or videos to train on: {DATA_HELP}", main=True)
    parser.add("--out", "RUN", "the run folder to write", main=True)
    parser.add("--val-data", "DATA", "held-out images, for validation and a kNN probe", main=True)
    parser.add("--labelled-data", "DATA", "labelled images for the probe, if --data has no labels")
    parser.add_image_root()
    parser.add("--val-image-root", "DIR", "the same for --val-data; by default --image-root")
    given = given_with_method(parser, arguments)
    given["out"] = run_folder_of(layered(given.get("config"), given).values)
    print_outcome(str(given["out"]), train(**given))


def add_method(parser: Parser) -> None:
    parser.add("method", "METHOD", "a method, or a Trainer's dotted path", main=True, nargs="?")


def given_with_method(parser: Parser, arguments: list[str], *own: type[Settings]) -> dict[str, Any]:
    """Add the flags of the command's `own` settings and of the method, and return their values."""
    _add_config(parser)
    arguments, nested = _without_nested(arguments)
    if method := _method(parser, arguments):
        name, trainer_class = find_method(method)
        parser.prog += f" {name}"
        parser.description = inspect.getdoc(trainer_class)
        add_settings(parser, *own, trainer_class.config_class, Runtime)
    elif _HELP.isdisjoint(arguments):
        parser.error(f"Name the method first: {', '.join(METHODS)}")
    else:
        parser.description = f"{parser.description}\n\nmethods:" + "".join(
            f"\n  {name:18}{trainer.__doc__}" for name, trainer in METHODS.items()
        )
        parser.description += f"\n\n'{parser.prog} METHOD --help' lists a method's settings."
        add_settings(parser, *own, Runtime)
    return parser.given(arguments) | nested


def print_outcome(run: str, results: dict[str, Any]) -> None:
    if not results:  # a worker other than the chief
        return
    print(f"{run} has finished at step {results['step']:,}.")
    for name, value in results.get("validation", {}).items():
        print(f"validation {name}: {value:.4f}")
    if PROBE_TAG in results:
        test_size = results[PROBE_SIZE_TAG]
        print(f"kNN probe: {results[PROBE_TAG]:.3f} on {test_size:,} held-out examples")
    if RANK_TAG in results:
        print(f"features: effective rank {results[RANK_TAG]:.1f}, spread {results[SPREAD_TAG]:.2f}")
    for warning in results["warnings"]:
        print(f"warning: {warning}")
    if suspects := results.get("suspects"):
        print(f"Examples to check, the most doubtful first: {Path(run, suspects)}")
    if best := results.get("best"):
        print("--checkpoint best is step {step:,}: KID {kid:.4g} by {extractor}".format(**best))
    print(f"To look at it: tensorboard --logdir {shlex.quote(run)}")


def _add_config(parser: Parser) -> None:
    purpose = "YAML files with any of these flags; a later file overrides an earlier one"
    parser.add("--config", "FILE", purpose, nargs="+", action="extend")


def _without_nested(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Return the other arguments, and the values of those such as `--options/a/b 1`."""
    others, nested, words = [], {}, iter(arguments)
    for word in words:
        if not (match := _NESTED.fullmatch(word)):
            others.append(word)
            continue
        key = match[1].replace("-", "_") + match[2]
        value = next(words, "--") if match[3] is None else match[3]
        if key in nested or value.startswith("--"):
            raise UserError(f"--{key} needs one value, and may be given once.")
        nested[key] = literal(value)
    return others, nested


def _method(parser: Parser, arguments: list[str]) -> str | None:
    """Return the method, which is the first argument or is stated by --config."""
    early = Parser(parser.prog)
    early.add_argument("--backend", choices=BACKENDS)
    _add_config(early)
    flags = vars(early.parse_known_args([word for word in arguments if word not in _HELP])[0])
    stated = layered(flags.pop("config", None), flags, resolve=False).values
    is_first = arguments and not arguments[0].startswith("-")
    method = arguments[0] if is_first else stated.get("method")
    if is_dotted(method):  # importing it may import Keras, which fixes the engine
        prepare(choose_backend(Runtime.fields()["backend"].parse(stated.get("backend"))))
    return method
