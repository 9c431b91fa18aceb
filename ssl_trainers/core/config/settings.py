"""This module declares typed, frozen settings, and parses them from text and YAML."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Literal, Self, dataclass_transform

from jsonargparse import ArgumentError, ArgumentParser

from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted
from ssl_trainers.utils.yaml_text import literal

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_LIMITS = ("at_least", "above", "at_most", "below")


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a field. The limits are `at_least`, `above`, `at_most` and `below`."""
    return dataclasses.field(default=default, metadata={"description": description, **limits})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Field:
    """A field is one setting. Its notes are the description and limits given to `setting`."""

    name: str
    hint: Any
    default: Any
    notes: Mapping[str, Any]

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def optional(self) -> bool:
        return types.NoneType in typing.get_args(self.hint)

    @property
    def kind(self) -> Any:
        """Return the type without `| None`."""
        others = (kind for kind in typing.get_args(self.hint) if kind is not types.NoneType)
        return reduce(or_, others) if self.optional else self.hint

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.kind) is tuple

    @property
    def is_mapping(self) -> bool:
        return typing.get_origin(self.kind) is dict

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    @property
    def takes_plug_in(self) -> bool:
        return bool(self.notes.get("plug_in"))

    def accepts(self, name: str) -> bool:
        return not self.choices or name in self.choices or self._is_beyond_choices(name)

    def _is_beyond_choices(self, value: Any) -> bool:
        is_unlisted = isinstance(value, str) and value in self.notes.get("unlisted", ())
        return is_unlisted or (self.takes_plug_in and is_dotted(value))

    def parse(self, value: Any) -> Any:
        if (value is None and self.optional) or self._is_beyond_choices(value):
            return value
        given = plain(value)
        if self.is_list and not isinstance(given, list):
            given = [given]
        try:
            parsed = _checked(_typed(given, self.kind), self.kind)
        except (ArgumentError, ValueError):
            parsed = None
        items = parsed if self.is_list and parsed is not None else [parsed]
        if not all(item is not None and self._within_limits(item) for item in items):
            raise UserError(f"{flag(self.name)} takes {self.expectation}, not {value!r}.")
        return parsed

    def _within_limits(self, value: Any) -> bool:
        if not isinstance(value, int | float):
            return True
        lowest, highest = self.notes.get("at_least", -math.inf), self.notes.get("at_most", math.inf)
        above, below = self.notes.get("above", -math.inf), self.notes.get("below", math.inf)
        return lowest <= value <= highest and above < value < below

    @property
    def expectation(self) -> str:
        if self.choices:
            return f"one of {', '.join(self.choices)}" + ", or a dotted path" * self.takes_plug_in
        if self.is_mapping:
            return "a mapping, such as {a: 1}"
        kind = typing.get_args(self.kind)[0] if self.is_list else self.kind
        words = ""
        if typing.get_origin(kind) is typing.Union:  # a number, or some words
            kind, names = typing.get_args(kind)
            words = f"{', '.join(typing.get_args(names))} or "
        limits = [f"{k.replace('_', ' ')} {v}" for k, v in self.notes.items() if k in _LIMITS]
        within = f" that is {' and '.join(limits)}" if limits else ""
        return words + _KINDS.get(kind, str(kind)) + within


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Subclasses are frozen dataclasses. A field that only changes its default keeps its notes."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        """Check what the types and limits of single fields cannot."""

    @classmethod
    def fields(cls) -> dict[str, Field]:
        hints = typing.get_type_hints(cls)
        found: dict[str, Field] = {}
        for ancestor in reversed(cls.__mro__):
            for name, field in vars(ancestor).get("__dataclass_fields__", {}).items():
                notes = field.metadata or (found[name].notes if name in found else {})
                found[name] = Field(name, hints[name], getattr(cls, name, None), notes)
        return found

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build from text or from typed values, with a plain message for whatever is wrong."""
        fields = cls.fields()
        refuse_unknown(values, fields)
        return cls(**{name: fields[name].parse(value) for name, value in values.items()})

    def as_dict(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in vars(self).items()}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))


def divide(values: Mapping[str, Any], *classes: type[Settings]) -> list[dict[str, Any]]:
    """Split `values` into one dictionary for each class, of the settings that it declares."""
    declared = [settings.fields() for settings in classes]
    refuse_unknown(values, (name for fields in declared for name in fields))
    return [{name: v for name, v in values.items() if name in fields} for fields in declared]


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"Did you mean {flag(close[0])}?" if close else "--help lists the settings."
            raise UserError(f"Unknown setting '{name}'. {remedy}")


def _typed(value: Any, kind: Any) -> Any:
    """Read text as YAML 1.2. jsonargparse would follow YAML 1.1, in which 1:30 is 90."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind is str:
        return str(value) if type(value) is int else value  # as in `devices: 0`
    if origin in (tuple, list) and isinstance(value, list) and inner:
        kinds = inner if len(inner) == len(value) and ... not in inner else inner[:1] * len(value)
        return list(map(_typed, value, kinds))
    if dict in (origin, kind):
        value = literal(value) if isinstance(value, str) else value
        if inner and isinstance(value, dict):
            return {key: _typed(item, inner[1]) for key, item in value.items()}
    elif isinstance(value, str) and {int, float} & {kind, *inner} and str not in inner:
        if ":" in value:
            raise ValueError(value)
        return literal(value)
    return value


def _checked(value: Any, kind: Any) -> Any:
    if kind == dict[str, Any] and isinstance(value, dict):
        return value  # jsonargparse would read the text within it as YAML once more
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=kind)
    return parser.parse_object({"value": value}).value


def plain(value: Any) -> Any:
    """Return `value` in the types that YAML can hold."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    return value.item() if hasattr(value, "item") else value  # NumPy's scalars
