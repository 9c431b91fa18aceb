"""This module turns settings into flags, with their placeholders, help and sections."""

import argparse
import typing

from ssl_trainers.cli.parser import Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.runtime import Compute, Runtime
from ssl_trainers.core.config.settings import Field, Settings

# Most people need only these settings, so every command that has one lists it first.
_MAIN = (
    *("task", "mode", "labels_per_class", "minutes", "steps", "epochs", "model", "init"),
    *("format", "count", "extractor", "layer", "image_size", "batch_size", "learning_rate"),
    *("follow", "all_classes", "audit", "trials"),
)
# Any other setting is listed under the first of these classes that it is inherited from.
_SECTIONS: dict[type[Settings], str] = {
    ImageSettings: "how images are read; given a run, by default as in that run",
    Config: "settings that every method has",
    Compute: "where it runs",
    Runtime: "speed, checkpoints and logs; these may change on resuming",
}
_PLACEHOLDERS = {int: "N", float: "X", str: "NAME", bool: "true|false", dict: "YAML"}
_TEXT_PLACEHOLDERS = {
    **dict.fromkeys(("init", "attributes", "estimates", "keypoints", "masks"), "PATH"),
    **dict.fromkeys(("hooks", "evaluators"), "CLASS"),
    "train_embeddings": "FILE.h5",
    "devices": "cpu|N,N",
    "encoders": "RUN_OR_WEIGHTS",
    "group_by": "COLUMN",
    "decay_filter": "PATTERN",
    "training": "NAME=VALUE",
    "joints": "YAML",
}
_LONGEST_CHOICES = 32  # characters; a longer list of choices moves into the help


def add_settings(parser: Parser, *classes: type[Settings]) -> None:
    """Add a flag for each setting: the main ones, then the command's own, then the shared ones."""
    own = parser.add_argument_group(f"settings of {parser.prog.split()[-1]}")
    sections = {base: parser.add_argument_group(title) for base, title in _SECTIONS.items()}
    added: set[str] = set()
    for settings in classes:
        fields = {name: field for name, field in settings.fields().items() if name not in added}
        added.update(fields)
        for name in _MAIN:
            if name in fields:
                _add_flag(parser.main, fields.pop(name))
        for base in _SECTIONS:
            for name in base.fields() if issubclass(settings, base) else ():
                if name in fields:
                    _add_flag(sections[base], fields.pop(name))
        for field in fields.values():
            _add_flag(own, field)


def _add_flag(group: argparse._ArgumentGroup, field: Field) -> None:
    flag, metavar, purpose = field.flag, _placeholder(field), _help(field)
    if field.kind is bool:
        group.add_argument(flag, nargs="?", const=True, metavar=metavar, help=purpose)
        group.add_argument(
            f"--no-{flag[2:]}", action="store_false", dest=field.name, help=argparse.SUPPRESS
        )
    else:
        group.add_argument(
            flag, nargs="+" if field.is_list else None, metavar=metavar, help=purpose
        )


def _placeholder(field: Field) -> str:
    if choices := "|".join(map(str, field.choices)):
        return choices if len(choices) <= _LONGEST_CHOICES else "NAME"
    kind = typing.get_args(field.kind)[0] if field.is_list else field.kind
    if kind is str and field.name in _TEXT_PLACEHOLDERS:
        return _TEXT_PLACEHOLDERS[field.name]
    return _PLACEHOLDERS.get(typing.get_origin(kind) or kind, "VALUE")


def _help(field: Field) -> str:
    text, default = field.notes.get("description", ""), field.default
    if field.choices and _placeholder(field) == "NAME":
        text += f"; {field.expectation}"
    if default not in (None, ()):
        shown = " ".join(map(str, default)) if field.is_list else str(default)
        text += f" (default: {shown.lower() if isinstance(default, bool) else shown})"
    return text.replace("%", "%%")
