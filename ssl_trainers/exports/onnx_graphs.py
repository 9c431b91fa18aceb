"""This module traces a function into an ONNX graph, with the ONNX encoders that it calls."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import tf2onnx
from onnx import compose, helper, numpy_helper, version_converter

from ssl_trainers.engines.tensorflow_tower import traced_for_export
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError

_OPSET = 17
_HOST_CALL = "PyFuncStateless"  # what TensorFlow makes of `Tower.on_host`
_AXES = "batch", "height", "width"

# It would complain of each call that is replaced here. Running the file shows the real faults.
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


def onnx_model(
    function: Callable[..., Tensor], shapes: Mapping[str, Sequence[int | None]], output: str
) -> Any:
    """`shapes` names each input. Its batch, and any side that is None, may have any length."""
    traced, signature = traced_for_export(lambda *inputs: {output: function(*inputs)}, shapes)
    model, _ = tf2onnx.convert.from_function(
        traced, signature, opset=_OPSET, custom_ops={_HOST_CALL: ""}
    )
    for value in (*model.graph.input, *model.graph.output):
        for dim, name in zip(value.type.tensor_type.shape.dim, _AXES, strict=False):
            if not dim.dim_value:
                dim.dim_param = name
    encoders = _take_encoders(model.graph)
    return _with_encoders(model, encoders) if encoders else model


def _take_encoders(graph: Any) -> dict[str, Any]:
    """Return the files that the graph calls, by their outputs. Identities stand in for them."""
    constants, encoders = {tensor.name: tensor for tensor in graph.initializer}, {}
    for node in graph.node:
        if node.op_type == _HOST_CALL:
            file = numpy_helper.to_array(constants[node.input[0]])
            encoders[node.output[0]] = onnx.load_from_string(file.tobytes())
            node.CopyFrom(helper.make_node("Identity", node.input[1:], node.output))
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used if encoders else ():
        graph.initializer.remove(constants[name])
    return encoders


def _with_encoders(model: Any, encoders: Mapping[str, Any]) -> Any:
    opset = max(map(_opset, (model, *encoders.values())))

    def converted(one: Any) -> Any:
        return one if _opset(one) == opset else version_converter.convert_version(one, opset)

    # The stand-ins give the wrong shapes, which the converter must not keep.
    output, nodes = onnx.GraphProto(output=model.graph.output).output, onnx.GraphProto().node
    model.graph.output[0].type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    graph = (model := converted(model)).graph
    for number, node in enumerate(graph.node):
        if node.output[0] not in encoders:
            nodes.append(node)
            continue
        inner = compose.add_prefix(converted(encoders[node.output[0]]), f"encoder{number}/")
        nodes.append(helper.make_node("Identity", node.input, [_image_input(inner.graph)]))
        nodes.extend(inner.graph.node)
        nodes.append(helper.make_node("Identity", [inner.graph.output[0].name], node.output))
        graph.initializer.extend(inner.graph.initializer)
        domains = {one.domain for one in model.opset_import}
        model.opset_import.extend(one for one in inner.opset_import if one.domain not in domains)
        model.ir_version = max(model.ir_version, inner.ir_version)
    del graph.node[:], graph.value_info[:], graph.output[:]
    graph.node.extend(nodes)
    graph.output.extend(output)
    return model


def _image_input(graph: Any) -> str:
    constants = {tensor.name for tensor in graph.initializer}
    (image,) = (one for one in graph.input if one.name not in constants)
    if image.type.tensor_type.shape.dim[0].dim_value > 0:
        raise UserError(
            "The run holds an ONNX encoder that takes batches of one size only. Make that file "
            "with a dynamic batch, or export a student from 'train distill'."
        )
    return image.name


def _opset(model: Any) -> int:
    return next(one.version for one in model.opset_import if one.domain in ("", "ai.onnx"))
