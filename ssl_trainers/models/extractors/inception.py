"""Inception-v3 extracts features here as a function of its weights, like `resnet.py`.

The graph of 2015, on which FID is published, is told by its 1,008 outputs. It differs in three
ways: its average pools ignore the padding, its last block has a max pool, and the Inception score
is taken from its logits without their bias.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ssl_trainers.models.backbones.inception_layout import (
    BLOCKS,
    MAX_POOL,
    STEMS,
    Unit,
    run_block,
)
from ssl_trainers.models.extractors.resnet import Layers, convolve, fold, pad_sides
from ssl_trainers.utils.deferred import Tensor, ops

CLASSIC_OUTPUTS = 1008


def inception_layers(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    units = [name.removesuffix(".conv.weight") for name in stored if name.endswith(".conv.weight")]
    pairs = {f"{unit}.conv": f"{unit}.bn" for unit in units if not unit.startswith("AuxLogits")}
    return fold(stored, pairs, epsilon=1e-3)


def inception(layers: Layers, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features and logits of RGB images in [-1, 1], at 299 px."""
    classic = layers["fc/bias"].shape[0] == CLASSIC_OUTPUTS

    def unit(prefix: str, each: Unit, x: Tensor) -> Tensor:
        return ops.relu(convolve(layers, f"{prefix}{each.name}.conv", x, each.stride, each.padded))

    def pool(block: str, x: Tensor) -> Tensor:
        if not classic:
            return ops.average_pool(pad_sides(x, 1), 3, 1)
        return (ops.max_pool if block == "Mixed_7c" else ops.average_pool)(x, 3, 1, "same")

    x = run_block([[*STEMS[0], *STEMS[1], MAX_POOL]], images, partial(unit, ""), ops.copy)
    for name, block in BLOCKS.items():
        x = run_block(block, x, partial(unit, f"{name}."), partial(pool, name))
    features = ops.mean(x, axis=(1, 2))
    logits = ops.matmul(features, layers["fc/kernel"])
    return features, logits if classic else logits + layers["fc/bias"]
