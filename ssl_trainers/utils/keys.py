"""A key names a stored thing by its content, so that it outlives renamings in the code."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any


def content_key(**fields: Any) -> str:
    """Hash the canonical JSON of named fields.

    A dataclass counts by the names and values of its fields, not by their order or its own name.
    Fields that are None are left out, so that a new optional setting changes no key.
    """
    text = json.dumps(_canonical(fields), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _canonical(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(name): _canonical(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and scalars


def digest(texts: Iterable[object]) -> str:
    """Hash a sequence of names and numbers, such as the files of a listing."""
    summary = hashlib.sha256()
    for text in texts:
        summary.update(str(text).encode("utf-8", "surrogateescape") + b"\0")
    return summary.hexdigest()[:32]
