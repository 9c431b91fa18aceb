"""timm and transformers keep a model as safetensors, with JSON files that describe it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ssl_trainers.core.state.hub import DESCRIPTION, WeightsUnavailable, hub_file
from ssl_trainers.models.backbones.weight_table import UnknownNetwork
from ssl_trainers.models.weights.convert import Converted, convert_pytorch, families_for
from ssl_trainers.models.weights.preprocessing import stated_interpolation, stated_scaling
from ssl_trainers.utils.console import log

WEIGHTS, PREPROCESSOR = "model.safetensors", "preprocessor_config.json"
_INDEX, _PICKLE = f"{WEIGHTS}.index.json", "pytorch_model.bin"
# NumPy can read bfloat16 only once ml_dtypes has been imported.
_OTHER_FLOATS = (ml_dtypes.bfloat16, np.float16, np.float64)
_ONLY_SAFETENSORS = "Weights are read from safetensors alone, because a pickle can run code."

Finder = Callable[[str], Path]  # gives a model's file by its name, or raises `WeightsUnavailable`


def holds_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (WEIGHTS, _INDEX, _PICKLE))


def from_disk(path: Path) -> Converted:
    """Read a folder, or one file of weights with what lies beside it."""
    folder = path if path.is_dir() else path.parent

    def find(name: str) -> Path:
        if not (file := path if name == WEIGHTS and path.is_file() else folder / name).is_file():
            raise WeightsUnavailable(f"{file} does not exist. {_ONLY_SAFETENSORS}")
        return file

    return _read(str(folder), find)


def from_hub(model: str) -> Converted:
    return _read(model, partial(hub_file, model, remedy=f"Check the network. {_ONLY_SAFETENSORS}"))


def _read(origin: str, find: Finder) -> Converted:
    try:
        description = _found_json(find, DESCRIPTION)
        families_for(description)  # This refuses before anything large is fetched.
        converted = convert_pytorch(_variables(find), description)
        preprocessor = {} if "pretrained_cfg" in description else _found_json(find, PREPROCESSOR)
        network = converted.architecture
        if scaling := stated_scaling(description, preprocessor, converted.channels):
            network = replace(network, input_scaling=scaling)
        elif "model_type" in description:
            _warn_of_unknown_scaling(origin)
        return Converted(
            network, converted.weights, stated_interpolation(description, preprocessor)
        )
    except KeyError as error:
        raise UnknownNetwork(f"it lacks {error}") from None
    except (OSError, SafetensorError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise UnknownNetwork(f"it cannot be read ({error})") from None


def _variables(find: Finder) -> dict[str, np.ndarray]:
    """Read one file, or else the shards that an index lists, and widen the numbers to float32."""
    try:
        files = [find(WEIGHTS)]
    except WeightsUnavailable:
        if not (index := _found_json(find, _INDEX)):
            raise
        files = [find(Path(name).name) for name in sorted({*index["weight_map"].values()})]
    return {
        name: values.astype(np.float32) if values.dtype in _OTHER_FLOATS else values
        for file in files
        for name, values in load_file(file).items()
    }


def _found_json(find: Finder, name: str) -> dict[str, Any]:
    with suppress(WeightsUnavailable):
        return dict(json.loads(find(name).read_bytes()))
    return {}


@lru_cache(maxsize=1)  # one command opens the weights several times
def _warn_of_unknown_scaling(origin: str) -> None:
    log.warning(
        f"No {PREPROCESSOR} of {origin} states a mean and a deviation, so ImageNet's are taken. "
        "If the weights were trained with others, put that file beside them."
    )
