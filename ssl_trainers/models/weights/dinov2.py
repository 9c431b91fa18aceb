"""DINOv2 under the names of transformers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_trainers.models.catalog import DINOV2, DINOV2_PATCH, Architecture
from ssl_trainers.models.weights.common import Converted, UnknownNetwork

_PREFIX = "dinov2."  # in files that also hold a classifier
_POSITIONS = 1 + 37 * 37
_USUAL = {
    "model_type": "dinov2",
    "hidden_act": "gelu",
    "use_swiglu_ffn": False,
    "layer_norm_eps": 1e-6,
}
_DENSE = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "merge": "attention.output.dense",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
}


def is_dinov2(stored: Mapping[str, np.ndarray]) -> bool:
    return any(name.endswith("encoder.layer.0.layer_scale1.lambda1") for name in stored)


def convert_dinov2(stored: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> Converted:
    stored = {name.removeprefix(_PREFIX): values for name, values in stored.items()}
    kernel = stored["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    (positions,), channels = stored["embeddings.position_embeddings"], kernel.shape[-1]
    depth = sum(name.endswith("layer_scale1.lambda1") for name in stored)
    model = next((name for name, (blocks, _) in DINOV2.items() if blocks == depth), None)
    usual = _USUAL | {"num_attention_heads": channels // 64}
    is_usual = all(description.get(key, value) == value for key, value in usual.items())
    is_plain = (len(kernel), len(positions)) == (DINOV2_PATCH, _POSITIONS)
    if not (model and is_usual and is_plain) or "embeddings.register_tokens" in stored:
        raise UnknownNetwork("it is not a small, base or large DINOv2 without registers")

    weights = {
        "patches/conv/kernel": kernel,
        "patches/conv/bias": stored["embeddings.patch_embeddings.projection.bias"],
        "patches/token": stored["embeddings.cls_token"].ravel() + positions[0],
        "patches/positions": positions[1:].reshape(37, 37, channels),
    }
    norms = {f"block{depth}/norm3": "layernorm"}
    for number in range(depth):
        ours, theirs = f"block{number + 1}", f"encoder.layer.{number}"
        for name, scope in _DENSE.items():
            weights[f"{ours}/{name}/kernel"] = stored[f"{theirs}.{scope}.weight"].T
            if name != "key":
                weights[f"{ours}/{name}/bias"] = stored[f"{theirs}.{scope}.bias"]
        for n in (1, 2):
            weights[f"{ours}/scale{n}"] = stored[f"{theirs}.layer_scale{n}.lambda1"]
            norms[f"{ours}/norm{n}"] = f"{theirs}.norm{n}"
    for ours, theirs in norms.items():
        weights[f"{ours}/gamma"], weights[f"{ours}/beta"] = (
            stored[f"{theirs}.{name}"] for name in ("weight", "bias")
        )
    architecture = Architecture(model, channels / DINOV2[model][1], input_scaling="imagenet")
    return Converted(architecture, {f"backbone/{name}": v for name, v in weights.items()})
