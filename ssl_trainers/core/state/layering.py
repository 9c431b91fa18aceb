"""YAML files and flags are merged, each over the one before, and their references resolved."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.config.method import LENGTHS
from ssl_trainers.core.state.run_folder import parse_record
from ssl_trainers.utils import yaml_text
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

_REFERENCE = re.compile(r"\{([\w-]+(?:/[\w-]+)*)\}")
_NESTED_SETTINGS = {
    "debug/max_steps": "debug_steps",
    "debug/max_examples": "debug_examples",
    "debug/disable_integrations": "debug_offline",
}
_PATHS = ("data", "val_data", "labelled_data", "image_root", "val_image_root", "out", "init")


class Layered(NamedTuple):
    values: dict[str, Any]
    referred_to: set[str]  # top-level keys, which then need not be settings


def layered(
    files: PathLike | Iterable[PathLike] | None, given: Mapping[str, Any], resolve: bool = True
) -> Layered:
    """A later file replaces whole top-level keys. `given` is last, and `a/b` sets a nested key."""
    paths = [files] if isinstance(files, str | os.PathLike) else files or []
    values: dict[str, Any] = {}
    for layer in (*(_read(Path(os.path.expanduser(path))) for path in paths), given):
        if any(layer.get(name) is not None for name in LENGTHS):  # however each is stated
            values = {name: value for name, value in values.items() if name not in LENGTHS}
        for key, value in layer.items():
            values = _with(values, _NESTED_SETTINGS.get(key, key), value)
    if not resolve:
        return Layered(values, set())
    references = _References(values)
    resolved = {key: references.resolved(value) for key, value in values.items()}
    _warn_of_switches("options", resolved.get("options"))
    return Layered({key: _as_path(key, value) for key, value in resolved.items()}, references.seen)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = yaml_text.load(yaml_text.read_limited(path), path, text_keys=_PATHS)
    except OSError as error:
        raise UserError(f"--config {path} cannot be read: {error.strerror}.") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines such as 'batch_size: 64'.")
    if content and "format_version" in content:
        return _of_run(content, path)
    values: dict[str, Any] = {}
    for key, value in (content or {}).items():
        if (name := str(key).replace("-", "_")) in values:
            raise UserError(f"In {path}, '{name}' is set twice. Keep one.")
        is_path = name in _PATHS and isinstance(value, str)
        values[name] = value.replace("\\", "/") if is_path else value
    if isinstance(values.get("debug"), dict):
        values |= {f"debug/{key}": value for key, value in values.pop("debug").items()}
    return values


def _as_path(key: str, value: Any) -> Any:
    """Expand a leading `~`, which no shell does in a file. Any setting may be a path."""
    if key in _PATHS and isinstance(value, bool | int | float):  # from a reference
        return str(value)
    if key in _PATHS and isinstance(value, list | dict):
        raise UserError(f"'{key}' takes one path. Put it in quotes if it has brackets or braces.")
    is_text = isinstance(value, str | Path) and str(value).startswith("~")
    return os.path.expanduser(value) if is_text else value


def _warn_of_switches(path: str, value: Any) -> None:
    """Warn of options such as 'no', which have no declared type and so stay true text."""
    if isinstance(value, dict):
        for key, item in value.items():
            _warn_of_switches(f"{path}/{key}", item)
    elif isinstance(value, str) and value.lower() in yaml_text.SWITCHES:
        _warn_once(f"{path} is the text '{value}'. For a boolean, write true or false.")


_warn_once = cache(log.warning)  # A command reads its settings more than once.


def _of_run(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the settings that repeat a run, from its config.yaml, with minutes as steps."""
    record = parse_record(content, path.parent)
    values = {"method": record.method, **vars(record.sources), **record.runtime, **record.settings}
    if record.total_steps and not values.get("debug"):
        values |= dict.fromkeys(LENGTHS) | {"steps": record.total_steps}
    return values


def _with(values: Mapping[str, Any], path: str, value: Any) -> dict[str, Any]:
    key, is_nested, rest = path.partition("/")
    if not is_nested:
        return {**values, key: value}
    if not isinstance(inner := values.get(key) or {}, Mapping):
        raise UserError(f"{path} cannot be set, because {key} is {inner!r}. Set {key} itself.")
    return {**values, key: _with(inner, rest, value)}


class _References:
    """This class replaces each `{a/b}` by its value, within the limits for YAML's aliases."""

    def __init__(self, root: dict[str, Any]) -> None:
        self.seen: set[str] = set()  # top-level keys
        self._root, self._repeated = root, 0

    def resolved(self, value: Any, chain: tuple[str, ...] = (), depth: int = 1) -> Any:
        if chain:
            self._repeated += 1 + (len(value) if isinstance(value, str | dict) else 0)
            if self._repeated > yaml_text.MAX_REPEATED:
                raise yaml_text.too_repetitive(chain[0])
        if depth > yaml_text.MAX_DEPTH:
            raise yaml_text.too_deep(chain[0] if chain else "A setting")
        if isinstance(value, dict) and list(value.values()) == [None]:  # {a/b} without quotes
            text = f"{{{next(iter(value))}}}"
            is_reference = "/" in text or text[1:-1] in self._root
            value = text if is_reference and _REFERENCE.fullmatch(text) else value
        if type(value) is dict:
            return {key: self.resolved(item, chain, depth + 1) for key, item in value.items()}
        if type(value) is list:
            return [self.resolved(item, chain, depth + 1) for item in value]
        if not (isinstance(value, str) and _REFERENCE.fullmatch(value)):
            return value
        if value in chain:
            circle = " → ".join(chain)
            raise UserError(f"These references form a circle: {circle}. Give one a value.")
        return self.resolved(self._target(value), (*chain, value), depth + 1)

    def _target(self, reference: str) -> Any:
        top, *inner = reference[1:-1].split("/")
        self.seen.add(top := top.replace("-", "_"))
        target: Any = self._root
        for key in (top, *inner):
            if not (isinstance(target, dict) and key in target):
                raise UserError(
                    f"{reference} refers to '{key}', which is not set. Set it, or mend the path."
                )
            target = target[key]
        return target
