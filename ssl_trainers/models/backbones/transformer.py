"""`vit4` and `vit12` follow Dosovitskiy et al., "An Image is Worth 16x16 Words", ICLR 2021, but
have no class token.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, BackboneConfig, Layer, numbered
from ssl_trainers.models.backbones.vit import timm_format
from ssl_trainers.models.backbones.vit.layout import Layout, usual_patch
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Head,
    Library,
    NoCounterpart,
)
from ssl_trainers.utils.deferred import Tensor, ops

# Each size lists its depth, channels, channels per head and MLP ratio. vit12 is ViT-Tiny.
_SIZES = {"vit4": (4, 128, 32, 2), "vit12": (12, 192, 64, 4)}
_CHANNEL_MULTIPLE = 8  # the position embedding has sines and cosines of rows and of columns


class VisionTransformer(Backbone):
    names = tuple(_SIZES)
    can_skip_patches = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.depth, channels, self._head_channels, self._mlp_ratio = _SIZES[config.model]
        multiples = max(1, round(channels * config.width / _CHANNEL_MULTIPLE))
        self.channels = _CHANNEL_MULTIPLE * multiples
        self.layers = "patches", *numbered("block", self.depth)
        self.stride = config.vit_patch or 1

    def defaults(self, side: int) -> dict[str, Any]:
        return {"vit_patch": usual_patch(side)}

    def stages(self, channels: int) -> list[Layer]:
        embedding = models.PatchEmbedding(self.channels, self.stride, name="patches")
        return [embedding, *self.blocks(self.depth)]

    def blocks(self, depth: int) -> list[Layer]:
        shape = self.channels, self._head_channels, self._mlp_ratio
        names = numbered("block", depth)
        return [models.TransformerBlock(*shape, is_last=n == names[-1], name=n) for n in names]

    def visible_tokens(self, network: Layer, x: Tensor, places: Tensor) -> dict[str, Tensor]:
        tokens = ops.reshape(network.get_layer("patches")(x), (-1, places.shape[-1], self.channels))
        tokens, maps = ops.matmul(ops.cast(places, tokens.dtype), tokens), {}
        for name in self.layers[1:]:
            tokens = maps[name] = network.get_layer(name)(tokens)
        return maps

    def counterpart(
        self, library: Library, weights: Arrays, size: Sequence[int], head: Head | None
    ) -> Counterpart:
        """At one size, this is a case of `vit` whose positions are the sines."""
        if library != "timm":
            raise NoCounterpart(
                "its transformers have a class token. Give --format timm, or train with --model vit"
            )
        if size[0] % (patch := self.stride) or size[1] % patch:
            raise NoCounterpart(f"it pads no patch. Give an --image-size that {patch} divides")
        grid, channels = (size[0] // patch, size[1] // patch), self.channels
        heads = math.gcd(channels, max(1, channels // self._head_channels))
        shape = channels, patch, self.depth, heads, self._mlp_ratio
        layout = Layout(*shape, "relu", class_token=False, grid=grid, pooling="mean")
        own = {name.replace("patches/", "patches/conv/"): v for name, v in weights.items()}
        own["patches/positions"] = models.positions(*grid, channels)
        for block in self.layers[1:]:
            kernels = np.split(own.pop(f"{block}/qkv/kernel"), 3, axis=1)
            for name, kernel in zip(("query", "key", "value"), kernels, strict=True):
                own[f"{block}/{name}/kernel"] = kernel
            own[f"{block}/query/bias"] = np.zeros(channels, np.float32)
        return timm_format.write(layout, own, size, head)
