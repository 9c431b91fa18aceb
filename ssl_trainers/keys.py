"""Names for stored things that follow from their content, and outlive renamings in the code."""

import dataclasses
import hashlib
import json
import os
from typing import Any


def content_key(**fields: Any) -> str:
    """Hash the canonical JSON of named fields.

    A dataclass counts by the names and values of its fields, not by their order or its own name.
    """
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"), default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} has no canonical form.")
