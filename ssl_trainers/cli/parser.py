"""A command's parser leaves values as text. The library converts and checks them, as for YAML."""

import argparse
import difflib
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from ssl_trainers.utils.errors import UserError

DATA_HELP = "a folder, archive, manifest or list, tar or Parquet shards, .npz or module.DataSet"


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(
            prog,
            add_help=False,  # it would come before the main arguments
            allow_abbrev=False,  # an abbreviation would break when a later flag shares it
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # also -1e3 and -1->1
        self.main = self.add_argument_group("main arguments")
        self.other = self.add_argument_group("other arguments")
        self.other.add_argument("-h", "--help", action="help", help="show this help")
        self.usage = f"{prog} [flags]"

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")

    def given(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the values of the flags that were given, by their Python names."""
        values, unknown = self.parse_known_args(arguments)
        if unknown:
            word = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(word, self._option_string_actions, 1, 0.7)
            kind = "flag" if word.startswith("-") else "argument"
            self.error(f"Unknown {kind} {word}" + (f"; the nearest is {close[0]}" if close else ""))
        return {name: _with_home(value) for name, value in vars(values).items()}

    def require(self, name: str, metavar: str, purpose: str, **options: Any) -> None:
        """Add an argument that must be given, and show it in the usage line."""
        is_flag = name.startswith("-")
        options |= {"required": True} if is_flag else {}
        self.add(name, metavar, purpose, main=True, **options)
        shown = f"{name} {metavar}" if is_flag else metavar
        self.usage = str(self.usage).replace("[flags]", f"{shown} [flags]")

    def add(self, name: str, metavar: str, purpose: str, main: bool = False, **more: Any) -> None:
        """Add an optional argument. The help lists it first if `main` is set."""
        (self.main if main else self.other).add_argument(
            name, metavar=metavar, help=purpose, **more
        )

    def add_image_root(self) -> None:
        self.add("--image-root", "DIR", "where a manifest's paths start; by default its folder")

    def add_stored_run(self, or_weights: bool = False) -> None:
        others = ", or weights from timm or transformers, such as facebook/dinov2-small"
        self.require("run", "RUN", "a run folder" + others * or_weights)
        self.add_checkpoint()

    def add_checkpoint(self) -> None:
        self.add("--checkpoint", "STEP", "a step, best, or a file; by default the newest")


def _with_home(value: Any) -> Any:
    """Expand `~`, which a shell leaves as it is in `--out=~/run` and within quotes."""
    if isinstance(value, list):
        return list(map(_with_home, value))
    return os.path.expanduser(value) if isinstance(value, str) else value
