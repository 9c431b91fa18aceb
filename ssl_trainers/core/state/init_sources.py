"""--init may name a run, its checkpoint, weights from PyTorch or a tf-slim checkpoint."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file

from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.state.checkpoints import Checkpoint, evaluated_weights
from ssl_trainers.core.state.hub import WeightsUnavailable, hub_file
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.engines.tensorflow_checkpoints import checkpoint_variables
from ssl_trainers.models.backbones.weight_table import UnknownNetwork
from ssl_trainers.models.weights.convert import Converted, convert_pytorch, convert_slim
from ssl_trainers.models.weights.preprocessing import stated_scaling
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

_WEIGHTS, _DESCRIPTION = "model.safetensors", "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PART_OF_CHECKPOINT = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


class InitSource(NamedTuple):
    origin: str
    names: Collection[str]
    read: Callable[[Iterable[str]], Arrays]
    settings: Mapping[str, Any]  # empty for a checkpoint by itself
    checkpoint: Checkpoint | None = None

    @property
    def is_imported(self) -> bool:
        return self.checkpoint is None


def stored_form(init: str) -> str:
    """Keep a name on Hugging Face, unless it starts with a local folder. Make a path absolute."""
    is_name = _HUB_NAME.fullmatch(init) and not os.path.exists(init.partition("/")[0])
    return init if is_name else os.path.abspath(init)


def open_init(init: str) -> InitSource:
    """Open what `init` names. It must have passed through `stored_form`."""
    path = Path(init)
    if not path.is_absolute():
        remedy = "If you meant a run, check its path; else check the name and the network."
        weights, description = (hub_file(init, name, remedy) for name in (_WEIGHTS, _DESCRIPTION))
        return _from_hub(init, weights, description)
    if (path / _WEIGHTS).is_file():
        return _imported(init, lambda: _from_pytorch(path / _WEIGHTS, path / _DESCRIPTION))
    if prefix := _slim_prefix(path):
        return _imported(init, lambda: _from_slim(prefix))
    if not path.exists():
        raise UserError(
            f"--init {init} does not exist. Name a run, a checkpoint, or weights on Hugging "
            "Face, such as timm/resnet18.a1_in1k."
        )
    checkpoint = Checkpoint(path) if path.is_file() else RunFolder(path).checkpoint()
    if not any("/" in name for name in checkpoint.names):
        return _imported(init, lambda: _from_pytorch(path, path.with_name(_DESCRIPTION)))
    run = RunFolder(checkpoint.path.parent.parent)
    return InitSource(
        str(checkpoint.path),
        checkpoint.names,
        lambda names: evaluated_weights(checkpoint, names),
        run.read().settings if run.exists() else {},
        checkpoint,
    )


def names_weights(text: str) -> bool:
    """Say whether `text` names weights to import, and not a run."""
    path = Path(stored_form(text))
    return not path.is_absolute() or (path / _WEIGHTS).is_file() or bool(_slim_prefix(path))


@lru_cache(maxsize=1)  # one command asks for their settings, then for the weights
def _from_hub(name: str, weights: Path, description: Path) -> InitSource:
    return _imported(name, lambda: _from_pytorch(weights, description, name))


def _slim_prefix(path: Path) -> str | None:
    """Find a checkpoint's prefix from itself, one of its files or their folder."""
    if path.is_dir():
        if RunFolder(path).exists():
            return None
        if (path / "checkpoint").is_file():  # TensorFlow's note of the newest
            return str(path)
        found = [*path.glob("*.index"), *path.glob("*.ckpt")]
        return _slim_prefix(found[0]) if len(found) == 1 else None
    prefix = _PART_OF_CHECKPOINT.sub("", str(path))
    is_one_file = path.is_file() and ".ckpt" in path.name.lower()
    return prefix if is_one_file or os.path.isfile(f"{prefix}.index") else None


def _from_slim(prefix: str) -> Converted:
    with checkpoint_variables(prefix) as (names, read):
        return convert_slim(names, read)


def _from_pytorch(weights: Path, description: Path, repository: str | None = None) -> Converted:
    try:
        notes, stored = _json_in(description), load_file(weights)
        network, named = convert_pytorch(stored, notes)
        preprocessor = description.with_name(_PREPROCESSOR)
        if repository and "pretrained_cfg" not in notes:  # timm's models have no such file
            with suppress(WeightsUnavailable):
                preprocessor = hub_file(repository, _PREPROCESSOR, "")
        if scaling := stated_scaling(notes, _json_in(preprocessor)):
            network = dataclasses.replace(network, input_scaling=scaling)
        elif "model_type" in notes:
            _warn_of_unknown_scaling(repository or str(weights.parent))
        return Converted(network, named)
    except KeyError as error:
        raise UnknownNetwork(f"it lacks {error}") from None
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise UnknownNetwork(f"it cannot be read ({error})") from None


def _json_in(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


@lru_cache(maxsize=1)  # one command opens the weights several times
def _warn_of_unknown_scaling(origin: str) -> None:
    log.warning(
        f"No {_PREPROCESSOR} of {origin} states a mean and a deviation, so ImageNet's are taken. "
        "If the weights were trained with others, put that file beside them."
    )


def _imported(init: str, convert: Callable[[], Converted]) -> InitSource:
    try:
        architecture, weights = convert()
    except UnknownNetwork as error:
        raise UserError(f"{init} cannot be imported: {error}. Name other weights.") from None
    settings = {name: getattr(architecture, name) for name in ARCHITECTURE}
    return InitSource(init, weights.keys(), lambda names: {n: weights[n] for n in names}, settings)
