"""Flags. Their values stay text here; the library converts and checks them, as it does for YAML."""

import argparse
import difflib
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ssl_trainers.utils.errors import UserError

if TYPE_CHECKING:
    from ssl_trainers.core.config.settings import Field, Settings

DATA_HELP = "a folder, an archive, tar shards, a manifest or list, an .npz file or module.DataSet"


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(
            prog,
            allow_abbrev=False,  # an abbreviation would break when a later flag shares it
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # also -1e3 and -1->1

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")

    def given(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The values of the flags that were given, by their Python names."""
        values, unknown = self.parse_known_args(arguments)
        if unknown:
            word = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(word, self._option_string_actions, 1, 0.7)
            kind = "flag" if word.startswith("-") else "argument"
            self.error(f"Unknown {kind} {word}" + (f"; the nearest is {close[0]}" if close else ""))
        return {name: _with_home(value) for name, value in vars(values).items()}

    def add_data(self, flag: str, purpose: str, required: bool = True) -> None:
        self.add_argument(flag, required=required, metavar="DATA", help=purpose)

    def add_image_root(self) -> None:
        self.add_argument(
            "--image-root",
            metavar="DIR",
            help="where a list's paths start; by default beside it",
        )

    def add_stored_run(self, or_weights: bool = False) -> None:
        others = ", or a ResNet or DINOv2 on Hugging Face, such as facebook/dinov2-small"
        self.add_argument("run", metavar="RUN", help="a run folder" + others * or_weights)
        self.add_checkpoint()

    def add_checkpoint(self) -> None:
        self.add_argument(
            "--checkpoint", metavar="STEP", help="or best, or a file; by default the newest"
        )

    def add_settings(self, title: str, settings: type["Settings"]) -> None:
        group = self.add_argument_group(title)
        for field in settings.fields().values():
            flag = field.flag
            if field.kind is not bool:
                nargs = "+" if field.is_list else None
                group.add_argument(flag, nargs=nargs, metavar=_metavar(field), help=_help(field))
                continue
            group.add_argument(flag, nargs="?", const=True, metavar="BOOL", help=_help(field))
            group.add_argument(
                f"--no-{flag[2:]}", action="store_false", dest=field.name, help=argparse.SUPPRESS
            )


def _with_home(value: Any) -> Any:
    """A shell leaves `~` as it is in `--out=~/run`, and within quotes."""
    if isinstance(value, list):
        return list(map(_with_home, value))
    return os.path.expanduser(value) if isinstance(value, str) else value


def _metavar(field: "Field") -> str:
    return "|".join(field.choices) or field.name.rpartition("_")[2].upper()


def _help(field: "Field") -> str:
    default = (
        " ".join(map(str, field.default)) if field.is_list and field.default else field.default
    )
    if isinstance(default, bool):
        default = str(default).lower()
    shown = "" if default in (None, ()) else f" (default: {default})"
    return (field.notes.get("description", "") + shown).replace("%", "%%")
