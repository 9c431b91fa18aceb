"""--init may name a run, its checkpoint, weights from PyTorch or tf-slim, or an ONNX file."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.state.checkpoints import Checkpoint, evaluated_weights
from ssl_trainers.core.state.hub import pinned
from ssl_trainers.core.state.onnx_files import from_onnx, is_onnx
from ssl_trainers.core.state.pytorch_files import from_disk, from_hub, holds_weights
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.engines.tensorflow_checkpoints import checkpoint_variables
from ssl_trainers.models.backbones.weight_table import UnknownNetwork
from ssl_trainers.models.scaling import for_any_channels
from ssl_trainers.models.weights.convert import SUPPORTED, Converted, convert_slim
from ssl_trainers.utils.errors import UserError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")
_PART_OF_CHECKPOINT = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


class InitSource(NamedTuple):
    origin: str
    names: Collection[str]
    read: Callable[[Iterable[str]], Arrays]
    settings: Mapping[str, Any]  # empty for a checkpoint by itself
    checkpoint: Checkpoint | None = None
    channels: int = 3  # of the images that imported weights were trained on

    @property
    def is_imported(self) -> bool:
        return self.checkpoint is None


def stored_form(init: str) -> str:
    """Keep a name on Hugging Face, unless it starts with a local folder. Make a path absolute."""
    is_name = _HUB_NAME.fullmatch(init) and not os.path.exists(init.partition("/")[0])
    return init if is_name and not is_onnx(init) else os.path.abspath(init)


def open_init(init: str) -> InitSource:
    """Open what `init` names. It must have passed through `stored_form`."""
    path = Path(init)
    if not path.is_absolute():
        return _from_hub(init)
    if is_onnx(init) and not path.is_dir():
        settings, weights = from_onnx(path)
        return InitSource(init, weights.keys(), lambda _: weights, settings)
    if holds_weights(path):
        return _imported(init, lambda: from_disk(path))
    if prefix := _slim_prefix(path):
        return _imported(init, lambda: _from_slim(prefix))
    if not path.exists():
        raise UserError(
            f"--init {init} does not exist. Name a run, a checkpoint, or weights on Hugging "
            "Face, such as timm/resnet18.a1_in1k."
        )
    checkpoint = Checkpoint(path) if path.is_file() else RunFolder(path).checkpoint()
    if not any("/" in name for name in checkpoint.names):
        return _imported(init, lambda: from_disk(path))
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
    if not path.is_absolute() or (is_onnx(text) and not path.is_dir()):
        return True
    return holds_weights(path) or bool(_slim_prefix(path))


def revisions_of(*origins: str | None) -> dict[str, str]:
    """Map each model on Hugging Face that these weights or runs stem from to its commit."""
    found = {}
    for path in (Path(origin) for origin in origins if origin):
        if _HUB_NAME.fullmatch(path.as_posix()):
            repository, _, commit = pinned(path.as_posix()).partition("@")
            found[repository] = commit
        elif (run := RunFolder(path.parent.parent if path.is_file() else path)).is_run():
            found |= run.read().revisions
    return found


@lru_cache(maxsize=1)  # one command asks for their settings, then for the weights
def _from_hub(name: str) -> InitSource:
    return _imported(name, lambda: from_hub(pinned(name)))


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


def _imported(init: str, convert: Callable[[], Converted]) -> InitSource:
    try:
        architecture, weights, interpolation = converted = convert()
    except UnknownNetwork as error:
        raise UserError(
            f"{init} cannot be imported: {error}. From timm and transformers, we import "
            f"{SUPPORTED}. Any other model works as an ONNX file: see docs/onnx-encoders.md."
        ) from None
    settings = {name: getattr(architecture, name) for name in ARCHITECTURE}
    settings["image_interpolation"] = interpolation
    if converted.channels != 3:  # Three numbers would make a backbone for red, green and blue.
        settings["input_scaling"] = for_any_channels(settings["input_scaling"])

    def read(names: Iterable[str]) -> Arrays:
        return {name: weights[name] for name in names}

    return InitSource(init, weights.keys(), read, settings, channels=converted.channels)
