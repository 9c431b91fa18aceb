"""`vit4` and `vit12` follow Dosovitskiy et al., "An Image is Worth 16x16 Words", ICLR 2021, but
have no class token.
"""

import math
from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, BackboneConfig, Layer, numbered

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


def usual_patch(side: int) -> int:
    """Return the patch size: a power of two from 2 to 16, for about eight patches per side."""
    return 2 ** min(max(round(math.log2(side / 8)), 1), 4)
