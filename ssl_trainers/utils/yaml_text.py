"""This module reads YAML 1.2 within limits, and writes it so that readers of YAML 1.1 agree."""

import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import ReusedAnchorWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from ssl_trainers.utils.errors import UserError

MAX_BYTES, MAX_DEPTH = 1_000_000, 32
MAX_REPEATED = 100_000  # characters that aliases or references may add
SWITCHES = {"yes": True, "on": True, "no": False, "off": False}  # booleans in YAML 1.1 alone
_TAG = "tag:yaml.org,2002:"
_RECORD_START = b"format_version:"
_AS_DUMPED = re.compile(r"null|true|false|-?(0|[1-9]\d*)|-?\d+\.\d+(e[-+]\d+)?|-?\.inf|\.nan|")


class InvalidYaml(UserError):
    """The text is not YAML at all, as opposed to being past a limit."""


class _Resolver(VersionedResolver):
    """The core schema of YAML 1.2 has neither dates nor `=`, which ruamel.yaml adds to it."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if tag in (f"{_TAG}timestamp", f"{_TAG}value") else tag


class _RecordResolver(_Resolver):
    """Records written as YAML 1.1 leave text such as the classes 008 and 1e3 without quotes."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and not _AS_DUMPED.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        is_word = re.match(r"[^\W\d_]|/", text) and text.lower() not in (*SWITCHES, "y", "n")
        style = '"' if not text.isprintable() else None if is_word else "'"
        return self.represent_scalar(f"{_TAG}str", text, style)

    def number(self, number: float) -> Any:
        """YAML 1.1 takes 1e-08 for text, and 1.0e-08 for a number."""
        node = self.represent_float(number)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(float, _Representer.number)


def dump(content: Any, inline_leaves: bool = False) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = _Representer, MAX_BYTES
    yaml.default_flow_style = None if inline_leaves else False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(content, text)
    return text.getvalue()


def read_limited(path: Path) -> bytes:
    """Read YAML up to the size limit. A run's config.yaml has none, as it lists every class."""
    with path.open("rb") as file:
        head = file.read(MAX_BYTES + 1)
        if head.startswith(_RECORD_START):
            return head + file.read()
    if len(head) > MAX_BYTES:
        raise UserError(
            f"{path} is past the limit of {MAX_BYTES / 1e6:g} MB for YAML. Name a file of settings."
        )
    return head


def load(text: str | bytes, origin: object, text_keys: Collection[str] = ()) -> Any:
    """Parse YAML. The top-level `text_keys` stay as typed, so that a folder 007 is not 7."""
    return _load(text, origin, _Resolver, text_keys)


def load_record(path: Path) -> Any:
    """Read what a program wrote: a number or a boolean has one spelling, and the rest is text."""
    return _load(read_limited(path), path, _RecordResolver, ())


def literal(text: str) -> Any:
    """Return a number, a list or the like if YAML can read the text so, and else the text."""
    try:
        value = load(text, "A flag's value")
    except InvalidYaml:
        return text
    is_plain = isinstance(value, int | float | list) or text == "null" or text.startswith("{")
    return value if is_plain else text


def too_deep(origin: object) -> UserError:
    return UserError(f"{origin} is nested past the limit of {MAX_DEPTH} levels. Flatten it.")


def too_repetitive(origin: object) -> UserError:
    return UserError(
        f"{origin} repeats values past the limit of {MAX_REPEATED:,} characters. Use fewer "
        "aliases and references."
    )


def _load(text: str | bytes, origin: object, resolver: type, text_keys: Collection[str]) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.max_depth = resolver, MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            if (root := yaml.compose(text)) is None:
                return None
        _check(root, origin)
        if isinstance(root, MappingNode):
            root.value = [
                (key, _as_text(value) if str(key.value).replace("-", "_") in text_keys else value)
                for key, value in root.value
            ]
        return yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise too_deep(origin) from None
    # A value that does not fit its tag, or an unknown %YAML version, raises no YAMLError.
    except (YAMLError, ValueError, LookupError, TypeError, AssertionError) as error:
        problem = " ".join(re.sub(r'in "<\w+ string>",', "at", str(error)).split())
        hint = " Put paths with backslashes in single quotes." * ("escape" in problem)
        hint += " Save it as UTF-8." * ("unacceptable character" in problem)
        hint += " Indent with spaces." * ("'\\t'" in problem)
        hint += " Replace its non-breaking spaces." * (b"\xc2\xa0" in os.fsencode(text))
        raise InvalidYaml(f"{origin} is not valid YAML: {problem}.{hint}") from None


def _as_text(node: Node) -> Node:
    is_typed = isinstance(node, ScalarNode) and node.tag != f"{_TAG}null"
    return ScalarNode(f"{_TAG}str", node.value) if is_typed else node


def _check(root: Node, origin: object) -> None:
    """Refuse deep nesting, repeated keys and too many aliases, before any alias is expanded."""
    seen, repeated, pending = set(), 0, [(root, 1)]
    while pending:
        node, depth = pending.pop()
        if id(node) in seen:
            repeated += 1 + len(node.value)
        seen.add(id(node))
        if depth > MAX_DEPTH:
            raise too_deep(origin)
        if repeated > MAX_REPEATED:
            raise too_repetitive(origin)
        if isinstance(node, MappingNode):
            keys = Counter(key.value for key, _ in node.value if isinstance(key, ScalarNode))
            if twice := [key for key, count in keys.items() if count > 1]:
                raise UserError(f"In {origin}, '{twice[0]}' is set twice. Keep one.")
            pending += [(part, depth + 1) for pair in node.value for part in pair]
        elif not isinstance(node, ScalarNode):
            pending += [(item, depth + 1) for item in node.value]
