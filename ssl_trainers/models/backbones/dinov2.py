"""`dinov2` is the vision transformer of Oquab et al., "DINOv2: Learning Robust Visual Features
without Supervision", TMLR 2024.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.models.backbones.base import FEATURES, Backbone, BackboneConfig, numbered
from ssl_trainers.models.backbones.weight_table import Arrays, UnknownNetwork, WeightTable
from ssl_trainers.utils.deferred import Tensor, keras

_SIZES = {"dinov2": (12, 384), "dinov2-large": (24, 1024)}  # blocks and channels
_PATCH = 14
_GRID = 37  # cells along each side of the learned positions, which is 518 pixels
_TITLE = "a small, base or large DINOv2 without registers"
_USUAL = {
    "model_type": "dinov2",
    "hidden_act": "gelu",
    "use_swiglu_ffn": False,
    "layer_norm_eps": 1e-6,
}
_EMBEDDING_NAMES = {
    "patches/conv/kernel": "embeddings.patch_embeddings.projection.weight",
    "patches/conv/bias": "embeddings.patch_embeddings.projection.bias",
    "patches/token": "embeddings.cls_token",
    "patches/positions": "embeddings.position_embeddings",
}
_BLOCK_NAMES = {
    "norm1/gamma": "norm1.weight",
    "norm1/beta": "norm1.bias",
    "query/kernel": "attention.attention.query.weight",
    "query/bias": "attention.attention.query.bias",
    "key/kernel": "attention.attention.key.weight",
    "value/kernel": "attention.attention.value.weight",
    "value/bias": "attention.attention.value.bias",
    "merge/kernel": "attention.output.dense.weight",
    "merge/bias": "attention.output.dense.bias",
    "scale1": "layer_scale1.lambda1",
    "norm2/gamma": "norm2.weight",
    "norm2/beta": "norm2.bias",
    "expand/kernel": "mlp.fc1.weight",
    "expand/bias": "mlp.fc1.bias",
    "contract/kernel": "mlp.fc2.weight",
    "contract/bias": "mlp.fc2.bias",
    "scale2": "layer_scale2.lambda1",
}


class DINOv2(Backbone):
    names = tuple(_SIZES)
    stride = least_side = _PATCH
    least_default_side = 8 * _PATCH
    is_decodable = False

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        depth, self._channels = _SIZES[config.model]
        self.layers = "patches", *numbered("block", depth)
        # The methods' own rates would undo DINOv2's training within a few steps.
        adam = {"optimizer": "adam", "learning_rate": 2e-5, "momentum": 0.9}
        self.fine_tuning = adam | {"weight_decay": 0.0}

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """`features` is the class token, after the last norm."""
        channels, maps = self.scaled(self._channels), {}
        token, grid = models.DINOv2Tokens(channels, _PATCH, _GRID, name="patches")(x)
        maps["patches"] = grid
        for name in self.layers[1:]:
            block = models.DINOv2Block(channels, is_last=name == self.layers[-1], name=name)
            token, grid = block(token, grid)
            maps[name] = grid
        return maps | {FEATURES: keras.layers.Activation("linear", dtype="float32")(token)}

    def weight_tables(self) -> list[WeightTable]:
        names, last = dict(_EMBEDDING_NAMES), self.layers[-1]
        for n, block in enumerate(self.layers[1:]):
            names |= {f"{block}/{a}": f"encoder.layer.{n}.{b}" for a, b in _BLOCK_NAMES.items()}
        names |= {f"{last}/norm3/gamma": "layernorm.weight", f"{last}/norm3/beta": "layernorm.bias"}
        settings = {"input_scaling": "imagenet"}
        return [_Table("transformers", "dinov2", names, self._channels, settings, _TITLE)]


class _Table(WeightTable):
    """Our class token includes its position. We keep neither the keys' biases, which the softmax
    cancels, nor the mask token. All three are exported as zeros, which gives the same features.
    """

    def matches(self, stored: Arrays, description: Mapping[str, Any]) -> bool:
        scales = {name for name in stored if name.endswith("lambda1")}
        if scales != {name for name in self.names.values() if name.endswith("lambda1")}:
            return False
        channels, _, patch, _ = stored[self.names["patches/conv/kernel"]].shape
        positions = stored[self.names["patches/positions"]].shape[1]
        usual = _USUAL | {"num_attention_heads": channels // 64}
        is_usual = all(description.get(key, value) == value for key, value in usual.items())
        is_plain = (patch, positions) == (_PATCH, 1 + _GRID**2)
        if not (is_usual and is_plain) or "embeddings.register_tokens" in stored:
            raise UnknownNetwork(f"it is not {_TITLE}")
        return True

    def imported(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        weights = super().imported(read)
        (positions,) = weights["patches/positions"]
        weights["patches/token"] = weights["patches/token"].ravel() + positions[0]
        return weights | {"patches/positions": positions[1:].reshape(_GRID, _GRID, -1)}

    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        token = weights["patches/token"][None, None]
        positions = np.pad(weights["patches/positions"].reshape(_GRID**2, -1), ((1, 0), (0, 0)))
        stored = super().exported(
            {**weights, "patches/token": token, "patches/positions": positions[None]}
        )
        biases = [name.replace("weight", "bias") for name in stored if name.endswith("key.weight")]
        zeros = np.zeros_like(token[0])
        return stored | dict.fromkeys(biases, zeros[0]) | {"embeddings.mask_token": zeros}
