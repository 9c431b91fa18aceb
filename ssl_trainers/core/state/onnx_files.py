"""An ONNX file stands for imported weights. The JSON files beside it say how it reads images."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.state.earlier_outputs import description_of
from ssl_trainers.core.state.pytorch_files import PREPROCESSOR
from ssl_trainers.engines.base import Arrays
from ssl_trainers.models.backbones.onnx_encoder import ONNX_MODEL, ONNX_VARIABLE
from ssl_trainers.models.backbones.weight_table import UnknownNetwork
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.scaling import moments_of
from ssl_trainers.models.weights.onnx_file import read_onnx
from ssl_trainers.models.weights.preprocessing import stated_interpolation, stated_scaling
from ssl_trainers.utils.errors import UserError


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def from_onnx(path: Path) -> tuple[dict[str, Any], Arrays]:
    """Return the settings and the weights of the backbone that runs the file."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path of the ONNX file.")
    files = path, description_of(path), path.with_name(PREPROCESSOR)
    try:
        return _read(path, tuple(file.stat().st_mtime_ns for file in files if file.exists()))
    except UnknownNetwork as error:
        raise UserError(f"{path} is no encoder: {error}. See docs/onnx-encoders.md.") from None


@lru_cache(maxsize=1)  # One command opens the file several times.
def _read(path: Path, versions: tuple[int, ...]) -> tuple[dict[str, Any], Arrays]:
    try:
        notes = _notes(path)
    except (AttributeError, TypeError, ValueError) as error:
        raise UnknownNetwork(f"the JSON beside it cannot be read ({error})") from None
    facts, content = read_onnx(path, notes)
    network = Architecture(ONNX_MODEL, model_args=facts._asdict())
    settings = {name: getattr(network, name) for name in ARCHITECTURE}
    settings |= {"image_size": facts.size, "image_interpolation": stated_interpolation(notes, {})}
    ranges = np.broadcast_to(notes.get("pixel_ranges", (0, 255)), (len(facts.gains), 2))
    if (ranges != (0, 255)).any():  # so it was trained on measurements
        channels, levels = notes.get("image_channels") or [], ranges.ravel().tolist()
        settings |= {"image_kind": "measured", "image_channels": channels, "image_levels": levels}
    return settings, {f"backbone/{ONNX_VARIABLE}": np.frombuffer(content, np.uint8)}


def _notes(path: Path) -> dict[str, Any]:
    notes = _json_in(description_of(path))
    if not notes.keys() & {"mean", "std", "pixel_ranges"}:
        preprocessor = _json_in(path.with_name(PREPROCESSOR))
        if preprocessor and (scaling := stated_scaling({}, preprocessor, 3)):
            notes["mean"], notes["std"] = np.divide(moments_of(scaling), 255).tolist()
            notes["interpolation"] = stated_interpolation({}, preprocessor)
    return notes


def _json_in(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
