"""These functions read an ONNX file as an encoder: one input of images, and a vector for each."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.models.backbones.onnx_encoder import OnnxFacts
from ssl_trainers.models.backbones.weight_table import UnknownNetwork
from ssl_trainers.utils.console import log
from ssl_trainers.utils.cores import usable_cores
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.extras import Extra

MOST_BYTES = 2e9  # of one message of protobuf
_USUAL_SIDE = 224
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_POOLED_OUTPUTS = ("features", "image_embeds", "pooler_output")  # They go before the first.


def require_onnx(*further: str) -> None:
    for module in ("onnx", "onnxruntime", *further):
        if not (extra := Extra("onnx", module, "ONNX")).is_installed:
            raise UserError(extra.remedy)


def read_onnx(path: Path, notes: Mapping[str, Any]) -> tuple[OnnxFacts, bytes]:
    """Return the file's facts, and a graph from float32 images to float32 vectors.

    `notes` may state the `input`'s `shape`, `pixel_ranges`, and a `mean` and `std` of their shares.
    """
    require_onnx()
    model = _load(path)
    image = _only_input(model.graph)
    dims = [max(dim.dim_value, 0) for dim in image.type.tensor_type.shape.dim]  # 0 is any length.
    if len(dims) != 4 or not (dims[1] or dims[3]):
        raise UnknownNetwork("its input is not a batch of images with a fixed number of channels")
    batch, channels_first = dims[0] or None, (dims[1] or math.inf) < (dims[3] or math.inf)
    channels, sides = (dims[1], dims[2:]) if channels_first else (dims[3], dims[1:3])
    stated = notes.get("input", {}).get("shape", [None] * 4)
    stated = stated[2:] if channels_first else stated[1:3]
    size = [int(own or other or _USUAL_SIDE) for own, other in zip(sides, stated, strict=True)]
    gains, offsets = _scaling(path, notes, channels, channels_first)

    output = _chosen_output(model.graph)
    _take_floats(model.graph, image)
    blank = np.zeros((1, channels, *size) if channels_first else (1, *size, channels), np.float32)
    shape = _trial(model, blank, batch).shape
    _append_pooling(model.graph, output, shape, channels_first)
    features = _trial(model, blank, batch).shape[1]
    content = model.SerializeToString(deterministic=True)
    checksum = hashlib.sha256(content).hexdigest()[:16]
    takes_any_size = not any(sides)
    facts = checksum, len(content), features, size, takes_any_size, batch, channels_first
    return OnnxFacts(*facts, gains.tolist(), offsets.tolist()), content


def onnx_session(content: bytes, on_cpu: bool = True) -> Any:
    """With the package onnxruntime-gpu, a session that is not `on_cpu` uses CUDA."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = usable_cores(), 4
    # Spinning threads would take the cores from the engine, which works between the calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    has_cuda = not on_cpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = ["CUDAExecutionProvider"] * has_cuda + ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(content, options, providers)


def run_in_batches(session: Any, x: np.ndarray, batch: int | None) -> np.ndarray:
    """A file that takes a fixed `batch` gets the last one filled with repeats."""
    name, size = session.get_inputs()[0].name, batch or len(x)
    rows = np.minimum(np.arange(math.ceil(len(x) / size) * size), len(x) - 1).reshape(-1, size)
    return np.concatenate([session.run(None, {name: x[own]})[0] for own in rows])[: len(x)]


def _load(path: Path) -> Any:
    import onnx
    from onnx.external_data_helper import ExternalDataInfo, uses_external_data
    from onnx.inliner import inline_local_functions

    try:
        if (size := path.stat().st_size) < MOST_BYTES:
            model = onnx.load(path, "protobuf", load_external_data=False)
            apart = filter(uses_external_data, model.graph.initializer)
            size += sum(ExternalDataInfo(tensor).length or 0 for tensor in apart)
        if size < MOST_BYTES:
            onnx.load_external_data_for_model(model, str(path.resolve().parent))
            return inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf and onnx each have their own
        raise UnknownNetwork(f"it cannot be read ({error})") from None
    raise UnknownNetwork(f"it has {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:.0f}")


def _only_input(graph: Any) -> Any:
    constants = {tensor.name for tensor in graph.initializer}  # Older files list them as inputs.
    inputs = [one for one in graph.input if one.name not in constants]
    if len(inputs) != 1:
        names = ", ".join(one.name for one in inputs) or "nothing"
        raise UnknownNetwork(f"it takes {names}, and an encoder takes images alone")
    return inputs[0]


def _chosen_output(graph: Any) -> str:
    """Drop all outputs but one, and return its name."""
    names = [one.name for one in graph.output]
    chosen = next((name for name in _POOLED_OUTPUTS if name in names), names[0])
    for position in reversed(range(len(names))):
        if names[position] != chosen:
            del graph.output[position]
    return chosen


def _take_floats(graph: Any, image: Any) -> None:
    from onnx import TensorProto, helper

    if (kind := image.type.tensor_type.elem_type) != TensorProto.FLOAT:
        own, image.name = image.name, f"{image.name} as float32"
        image.type.tensor_type.elem_type = TensorProto.FLOAT
        if helper.tensor_dtype_to_np_dtype(kind).kind in "iu":  # A cast would round down.
            graph.node.insert(0, helper.make_node("Round", [image.name], [f"{own} rounded"]))
            graph.node.insert(1, helper.make_node("Cast", [f"{own} rounded"], [own], to=kind))
        else:
            graph.node.insert(0, helper.make_node("Cast", [image.name], [own], to=kind))


def _append_pooling(graph: Any, output: str, shape: tuple[int, ...], channels_first: bool) -> None:
    """Average a map, or tokens that fill a square. Of other tokens, take the class token."""
    from onnx import TensorProto, helper

    if len(shape) not in (2, 3, 4):
        raise UnknownNetwork(f"its output {output} is neither vectors, tokens nor maps")

    def append(kind: str, *further: str, **attributes: Any) -> None:
        nonlocal output
        inputs, output = [output, *further], f"{output} {kind}"
        graph.node.append(helper.make_node(kind, inputs, [output], **attributes))

    append("Cast", to=TensorProto.FLOAT)
    if len(shape) == 3 and math.isqrt(shape[1]) ** 2 != shape[1]:
        graph.initializer.append(helper.make_tensor("first token", TensorProto.INT64, [], [0]))
        append("Gather", "first token", axis=1)
    elif len(shape) > 2:
        if len(shape) == 3 or not channels_first:
            append("Transpose", perm=[0, len(shape) - 1, *range(1, len(shape) - 1)])
        append("GlobalAveragePool")
        append("Flatten")
    graph.output[0].CopyFrom(helper.make_tensor_value_info(output, TensorProto.FLOAT, [None, None]))


def _trial(model: Any, blank: np.ndarray, batch: int | None) -> np.ndarray:
    try:
        return run_in_batches(onnx_session(model.SerializeToString()), blank, batch)
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise UnknownNetwork(
            f"it does not run on an input of {list(blank.shape)} ({error})"
        ) from None


def _scaling(
    path: Path, notes: Mapping[str, Any], channels: int, channels_first: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gains and offsets by which values from -1 to 1 become the file's input."""
    try:
        lows, highs = np.broadcast_to(notes.get("pixel_ranges", (0, 255)), (channels, 2)).T * 1.0
        if "mean" in notes or "std" in notes:
            mean, std = (np.broadcast_to(notes[key], channels) * 1.0 for key in ("mean", "std"))
        elif not channels_first or "pixel_ranges" in notes:
            return (highs - lows) / 2, (highs + lows) / 2
        elif channels == 3:
            mean, std = np.array(_IMAGENET)
            log.warning(
                f"{path.name}.json does not state the `mean` and `std` of {path.name}, so "
                "ImageNet's are taken. With the wrong ones, features are worse without an error."
            )
        else:
            raise UnknownNetwork(
                f"{path.name}.json must state the `mean` and `std` of its channels"
            )
    except (KeyError, TypeError, ValueError):
        std = np.zeros(1)
    if not (std > 0).all():
        raise UnknownNetwork(
            f"{path.name}.json needs a `mean` and a positive `std`, and any `pixel_ranges` as "
            f"pairs, each for all of its {channels} channels"
        )
    return 0.5 / std, (0.5 - mean) / std
