"""Each format has a function that writes a model, and returns a way to run the written file."""

import io
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ssl_trainers.core.state.pytorch_files import PREPROCESSOR
from ssl_trainers.exports.pytorch.folder import ModelFolder
from ssl_trainers.models.weights.onnx_file import onnx_session, require_onnx
from ssl_trainers.utils.deferred import keras, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import DISK_FULL

Format = Literal["keras", "savedmodel", "onnx", "timm", "transformers"]
FOLDERS = ("savedmodel", "timm", "transformers")
Runner = Callable[..., np.ndarray]  # runs a written file on an array for each input


def require_possible(kind: Format, path: Path) -> None:
    if kind == "keras" and path.suffix != ".keras":
        raise UserError(f"Keras opens only files whose names end in .keras. Rename --out {path}.")
    if kind == "onnx":
        require_onnx("tf2onnx")
    if kind != "savedmodel" or not path.exists():
        return
    if path.is_file() or (any(path.iterdir()) and not (path / "saved_model.pb").exists()):
        raise UserError(f"{path} is not a SavedModel, and would be replaced. Give another --out.")


@contextmanager
def written(model: Any, kind: Format, path: Path) -> Iterator[Runner]:
    """Write a file, and yield a function that runs it. It replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        scratch = Path(folder, f"model.{kind}")
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            try:
                run = _WRITERS[kind](model, str(scratch))
            except (OSError, MemoryError, UserError):
                raise
            except Exception as error:  # converters raise many types for what they lack
                for number in DISK_FULL:  # TensorFlow passes on only the system's words
                    if os.strerror(number) in str(error):
                        raise OSError(number, os.strerror(number), str(path)) from None
                raise UserError(
                    f"The network cannot be written as {kind} ({error}). Try another --format."
                ) from None
        yield run
        if kind in FOLDERS:  # only its own parts: the folder may hold more
            path.mkdir(exist_ok=True)
            if kind == "timm":  # An earlier export for transformers has one more file.
                (path / PREPROCESSOR).unlink(missing_ok=True)
            for part in scratch.iterdir():
                shutil.rmtree(path / part.name, ignore_errors=True)
                part.replace(path / part.name)
        else:
            scratch.replace(path)


def _keras(model: Any, path: str) -> Runner:
    model.save(path)
    loaded = keras.saving.load_model(path)
    return lambda *inputs: ops.convert_to_numpy(loaded(_as_keras_takes(inputs)))


def _saved_model(model: Any, path: str) -> Runner:
    model.export(path, format="tf_saved_model", verbose=False)
    loaded = keras.layers.TFSMLayer(path, call_endpoint="serve")
    return lambda *inputs: ops.convert_to_numpy(loaded(_as_keras_takes(inputs)))


def _as_keras_takes(inputs: Sequence[np.ndarray]) -> Any:
    return list(inputs) if len(inputs) > 1 else inputs[0]


def _onnx(trace: Callable[[], Any], path: str) -> Runner:
    Path(path).write_bytes(content := trace().SerializeToString())
    session = onnx_session(content)
    names = [one.name for one in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


_WRITERS: dict[Format, Callable[[Any, str], Runner]] = {
    "keras": _keras,
    "savedmodel": _saved_model,
    "onnx": _onnx,
    "timm": ModelFolder.save,
    "transformers": ModelFolder.save,
}
