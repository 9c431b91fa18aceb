"""Settings from YAML files and flags, each layer over the one before, with references resolved."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ssl_trainers.core.config import LENGTHS
from ssl_trainers.core.run_folder import parse_record
from ssl_trainers.errors import UserError
from ssl_trainers.files import PathLike

_REFERENCE = re.compile(r"\{([\w-]+(?:/[\w-]+)*)\}")
_NESTED_SETTINGS = {"debug/max_steps": "debug_steps", "debug/max_examples": "debug_examples"}
_PATHS = ("data", "val_data", "labelled_data", "image_root", "val_image_root", "out", "init")


class Layered(NamedTuple):
    values: dict[str, Any]
    referred_to: set[str]  # top-level keys, which then need not be settings


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"'{twice[0]}' is set twice. Keep one.")
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def layered(
    files: PathLike | Iterable[PathLike] | None, given: Mapping[str, Any], resolve: bool = True
) -> Layered:
    """A later file replaces whole top-level keys. `given` is last, and `a/b` sets a nested key."""
    paths = [files] if isinstance(files, str | os.PathLike) else files or []
    values: dict[str, Any] = {}
    for layer in (*(_read(Path(path)) for path in paths), given):
        if any(layer.get(name) is not None for name in LENGTHS):  # however each is stated
            values = {name: value for name, value in values.items() if name not in LENGTHS}
        for key, value in layer.items():
            values = _with(values, _NESTED_SETTINGS.get(key, key), value)
    referred_to: set[str] = set()
    if not resolve:
        return Layered(values, referred_to)
    resolved = {key: _resolved(value, values, referred_to, ()) for key, value in values.items()}
    return Layered(resolved, referred_to)


def literal(text: str) -> Any:
    """A number, list or the like if YAML can read it so; else the text."""
    try:
        value = yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text
    is_plain = isinstance(value, int | float | list) or text == "null" or text.startswith("{")
    return value if is_plain else text


def _read(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"--config {path} cannot be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        hint = " Put paths with backslashes in single quotes." * ("escape" in str(error))
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}{hint}") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines such as 'batch_size: 64'.")
    if content and "format_version" in content:
        return _of_run(content, path)
    values = {str(key).replace("-", "_"): value for key, value in (content or {}).items()}
    if isinstance(values.get("debug"), dict):
        values |= {f"debug/{key}": value for key, value in values.pop("debug").items()}
    return {
        key: value.replace("\\", "/") if key in _PATHS and isinstance(value, str) else value
        for key, value in values.items()
    }


def _of_run(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """What repeats a run, from its config.yaml. A time has become a number of steps."""
    record = parse_record(content, path.parent)
    values = {"method": record.method, **vars(record.sources), **record.settings}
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


def _resolved(value: Any, root: dict[str, Any], seen: set[str], chain: tuple[str, ...]) -> Any:
    if isinstance(value, dict) and list(value.values()) == [None]:  # {a/b} without quotes
        text = f"{{{next(iter(value))}}}"
        is_reference = "/" in text or text[1:-1] in root
        value = text if is_reference and _REFERENCE.fullmatch(text) else value
    if type(value) is dict:
        return {key: _resolved(item, root, seen, chain) for key, item in value.items()}
    if type(value) is list:
        return [_resolved(item, root, seen, chain) for item in value]
    if not (isinstance(value, str) and (match := _REFERENCE.fullmatch(value))):
        return value
    if value in chain:
        raise UserError(f"These references form a circle: {' → '.join(chain)}. Give one a value.")
    top, *inner = match[1].split("/")
    seen.add(top := top.replace("-", "_"))
    target: Any = root
    for key in (top, *inner):
        if not (isinstance(target, dict) and key in target):
            raise UserError(
                f"{value} refers to '{key}', which is not set. Set it, or mend the path."
            )
        target = target[key]
    return _resolved(target, root, seen, (*chain, value))
