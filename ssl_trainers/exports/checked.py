"""A file is kept only after it has been opened again, and has given the outputs of the run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.exports.formats import Format, written
from ssl_trainers.exports.subjects import OtherSizes, Subject
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_PROMISED_ERROR, _REFUSED_ERROR = 1e-4, 1e-2  # of the largest output, or of 1
_LARGER_BY = 16, 33  # pixels down and across; an odd number shows a wrong padding


def in_keras(network: str, subject: Subject) -> Any:
    from ssl_trainers.exports.stock import stock_model  # It imports Keras.

    try:
        return stock_model(subject.function, subject.shapes, subject.output)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UserError(
            f"The {network} cannot be written in Keras's own layers. Your layers must use "
            f"keras.ops, and not depend on the batch's size. Keras says: {error}"
        ) from None


def write_onnx(subject: Subject, path: Path) -> dict[str, Any]:
    """Let the file take images of any size, in the first way that the network allows."""
    from ssl_trainers.exports.onnx_graphs import onnx_model  # It imports TensorFlow.

    for way in subject.other_sizes:
        shapes = {"images": (None, None, subject.shapes["images"][-1])}
        trace = partial(onnx_model, subject.on_other_sizes(way), shapes, subject.output)
        with suppress(UserError):  # Only a trial tells whether a layer depends on the size.
            return write_checked(trace, subject, "onnx", path, way)
    trace = partial(onnx_model, subject.function, subject.shapes, subject.output)
    return write_checked(trace, subject, "onnx", path)


def write_checked(
    model: Any, subject: Subject, kind: Format, path: Path, other_sizes: OtherSizes | None = None
) -> dict[str, Any]:
    """Write `model`, which computes the subject, and return the entries of its description."""
    inputs = list(subject.trial_inputs.values())
    ours = _outputs(subject.function, inputs)
    trials = [(inputs, ours), ([x[:1] for x in inputs], ours[:1])]
    with written(model, kind, path) as theirs:
        if other_sizes:
            margins = (0, 0), *((0, more) for more in _LARGER_BY), (0, 0)
            larger = [np.pad(inputs[0][:1], margins, "wrap")]
            trials.append((larger, _outputs(subject.on_other_sizes(other_sizes), larger)))
        try:
            difference = max(_difference(theirs(*given), wanted) for given, wanted in trials)
        except Exception as error:  # Each format's reader has errors of its own.
            raise UserError(f"The file would not run ({error}). Try another --format.") from None
        if not difference <= _REFUSED_ERROR:
            raise UserError(f"The file would be off by {difference:.2g}. Try another --format.")
    if difference > _PROMISED_ERROR:
        log.warning(f"The file's outputs differ from the run's by up to {difference:.2g}.")
    first, *further = ({"name": n, "shape": [None, *shape]} for n, shape in subject.shapes.items())
    return {
        "input": first,
        **({"further_inputs": further} if further else {}),
        "output": {"name": subject.output, "shape": [None, *ours.shape[1:]]},
        "other_sizes": other_sizes,
        "difference": difference,
    }


def _outputs(function: Callable[..., Tensor], inputs: Sequence[np.ndarray]) -> np.ndarray:
    return ops.convert_to_numpy(function(*map(ops.convert_to_tensor, inputs)))


def _difference(theirs: np.ndarray, ours: np.ndarray) -> float:
    difference = np.abs(theirs - ours).max() / max(1, np.abs(ours).max())
    return float(np.nan_to_num(difference, nan=np.inf))
