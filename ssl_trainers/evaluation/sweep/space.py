"""The text of --vary becomes a space of settings, with every name and value checked."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import Field, flag, plain
from ssl_trainers.evaluation.compare.scoring import Scoring
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.yaml_text import literal

Vary = Mapping[str, Any] | Sequence[str] | str
Trial = dict[str, Any]  # a value for each varied setting, in the types of JSON

MOST_TRIALS = 1000
_EXAMPLE = "such as --vary learning-rate=1e-3,3e-3"
_NUMBER = r"[-+]?(?:\d*\.)?\d+(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"\s*({_NUMBER})\s*\.\.(?!\.)\s*({_NUMBER})\s*")
_QUOTED = r"""(?<!\w)(?:"[^"]*"|'[^']*')"""
_LOGARITHMIC_FROM = 10  # the ratio of a range's ends
_DIGITS = 3  # of a number from a range, so that it can be typed again
_LONGEST_NAME = 100  # characters, which leaves room for a seed within a file system's limit


@dataclass(frozen=True)
class Varied:
    """A varied setting takes each of its `values`, or lies between the two if it is a range."""

    name: str  # as in Python; an entry of a mapping is `options/a/b`
    values: Sequence[Any]
    is_range: bool = False

    @property
    def is_logarithmic(self) -> bool:
        return self.is_range and 0 < _LOGARITHMIC_FROM * self.values[0] <= self.values[1] * 1.0001

    def rounded(self, number: float) -> float:
        """Shorten a number of the range. A narrow one, such as 0.99..0.999, keeps more digits."""
        if isinstance(number, int):
            return number
        low, high = self.values
        digits = _DIGITS + max(0, round(math.log10(max(-low, high) / (high - low))))
        return min(max(float(f"{number:.{digits}g}"), low), high)

    def holds(self, value: Any) -> bool:
        if self.is_range:
            return isinstance(value, int | float) and self.values[0] <= value <= self.values[1]
        return value in self.values


@dataclass(frozen=True)
class Space:
    settings: Sequence[Varied]

    @classmethod
    def parse(cls, vary: Vary | None, config_class: type[Config]) -> "Space":
        settings: dict[str, Varied] = {}
        for key, values in _pairs(vary):
            top, *inner = str(key).strip().removeprefix("--").split("/")
            name = "/".join([top.replace("-", "_"), *inner])
            if name in settings:
                raise UserError(f"--vary names {shown_name(name)} twice. Join its values.")
            try:
                settings[name] = _varied(name, values, _field(name, config_class))
            except UserError as error:
                raise UserError(f"In --vary {shown_name(name)}: {error}") from None
        if not settings:
            raise UserError(f"--vary is required. Name a setting and its values, {_EXAMPLE}.")
        return cls(list(settings.values()))

    @property
    def size(self) -> float:
        return math.prod(math.inf if one.is_range else len(one.values) for one in self.settings)

    def grid(self) -> list[Trial]:
        names = [one.name for one in self.settings]
        combinations = product(*(one.values for one in self.settings))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def corner(self, index: int) -> Trial:
        """Return the trial with every setting's first value, for 0, or its last, for -1."""
        return {one.name: one.values[index] for one in self.settings}

    def holds(self, trial: Trial) -> bool:
        return all(one.holds(trial[one.name]) for one in self.settings)

    def require_grid(self) -> None:
        if ranges := [shown_name(one.name) for one in self.settings if one.is_range]:
            raise UserError(
                f"--vary {ranges[0]} is a range, which only a search can use. Give --trials N, or "
                "list the values with commas."
            )
        if self.size > MOST_TRIALS:
            raise UserError(
                f"--vary makes a grid of {self.size:,} trials, past the limit of {MOST_TRIALS:,}. "
                "Give fewer values, or search among them with --trials N."
            )


def shown_name(name: str) -> str:
    top, slash, inner = name.partition("/")
    return top.replace("_", "-") + slash + inner


def shown_value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, list):
        items = ",".join(map(shown_value, value))
        return items if len(value) == 1 else f"[{items}]"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def described(trial: Trial) -> str:
    return " ".join(f"{shown_name(name)}={shown_value(value)}" for name, value in trial.items())


def folder_name(trial: Trial) -> str:
    """Name a trial by its values. Where that is lossy, even in case, a key keeps names apart."""
    exact = ",".join(
        f"{shown_name(name).replace('/', '.')}={shown_value(trial[name])}" for name in sorted(trial)
    )
    safe = re.sub(r"[^a-z0-9=,._+-]+", "_", exact.lower())[:_LONGEST_NAME]
    return safe if safe == exact else f"{safe.rstrip('_')}-{content_key(trial=exact)[:6]}"


def _pairs(vary: Vary | None) -> Iterable[tuple[str, Any]]:
    if isinstance(vary, Mapping):
        return vary.items()
    texts = vary if isinstance(vary, list | tuple) else [] if vary is None else [vary]
    for text in texts:
        if not (isinstance(text, str) and "=" in text):
            raise UserError(
                f"--vary takes NAME=A,B,C without spaces, {_EXAMPLE}, and not {text!r}."
            )
    return [str(text).partition("=")[::2] for text in texts]


def _field(name: str, config_class: type[Config]) -> Field:
    top, fields = name.partition("/")[0], config_class.fields()
    if top in ("seed", "repeats"):
        raise UserError("Seeds are not ranked. Give --repeats N, which trains each trial N times.")
    if top in Scoring.fields():
        raise UserError("All trials are scored alike. Make a sweep for each of its values.")
    if top in Runtime.fields():
        raise UserError(f"It says how a run executes, not what it learns. Give {flag(top)} once.")
    if top not in fields:
        close = difflib.get_close_matches(top, fields, 1)
        remedy = f"Did you mean {shown_name(close[0])}?" if close else "--help lists the settings."
        raise UserError(f"The method has no such setting. {remedy}")
    if top != name and not fields[top].is_mapping:
        raise UserError(f"{flag(top)} has no entries. Vary {shown_name(top)} itself.")
    return fields[top]


def _varied(name: str, given: Any, field: Field) -> Varied:
    def parsed(value: Any) -> Any:
        if "/" not in name:
            return plain(field.parse(_from_text(value, field) if isinstance(value, str) else value))
        is_text = isinstance(given, str)  # Values from Python or YAML have their types already.
        return _unquoted(literal(value)) if is_text else plain(value)

    if isinstance(given, str) and (ends := _RANGE.fullmatch(given)):
        if "/" not in name and field.kind not in (int, float):
            raise UserError("Only a number can take a range. List the values with commas.")
        low, high = map(parsed, ends.groups())
        if low >= high:
            raise UserError(f"A range runs from low to high, unlike {given}.")
        return Varied(name, (low, high), is_range=True)
    is_several = isinstance(given, Iterable) and not isinstance(given, Mapping)
    items = _split(given, ",") if isinstance(given, str) else list(given) if is_several else [given]
    if not items or any(isinstance(item, str) and not item for item in items):
        raise UserError(f"A value is missing. Put one comma between values, {_EXAMPLE}.")
    values, seen = list(map(parsed, items)), set()
    for text in map(shown_value, values):
        if text in seen:
            remedy = "Put each list in [brackets]." if field.is_list else "Leave one out."
            raise UserError(f"{text} is given twice. {remedy}")
        seen.add(text)
    return Varied(name, values)


def _from_text(text: str, field: Field) -> Any:
    if text in ("null", "none") and field.optional and text not in field.choices:
        return None
    if field.is_list:
        inner = text[1:-1] if text[0] + text[-1] in ("[]", "()") else text
        return [_unquoted(item) for item in _split(inner, ", ") if item]
    return _unquoted(text)


def _split(text: str, separators: str) -> list[str]:
    """Split at the `separators` that lie outside brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(rf"{_QUOTED}|.", text, re.DOTALL):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token in separators and not depth:
            items.append("")
        else:
            items[-1] += token
    if depth:
        raise UserError(f"The brackets of {text} do not pair up. Put the whole of it in quotes.")
    return [item.strip() for item in items]


def _unquoted(value: Any) -> Any:
    return value[1:-1] if isinstance(value, str) and re.fullmatch(_QUOTED, value) else value
