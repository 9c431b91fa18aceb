"""Inception-v3 (Szegedy et al., CVPR 2016), under torchvision's names. See `pretrained.py`.

The graph of 2015, on which FID is published, is told by its 1,008 outputs. It differs in three
ways: its means ignore the padding, its last block pools by the maximum, and the Inception score
is taken from its logits without their bias.
"""

from collections.abc import Mapping

import numpy as np

from ssl_trainers.deferred import Tensor, ops
from ssl_trainers.models.pretrained import Layers, convolve, fold, pad_sides

CLASSIC_OUTPUTS = 1008


def inception_layers(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    units = [name.removesuffix(".conv.weight") for name in stored if name.endswith(".conv.weight")]
    pairs = {f"{unit}.conv": f"{unit}.bn" for unit in units if not unit.startswith("AuxLogits")}
    return fold(stored, pairs, epsilon=1e-3)


def inception(layers: Layers, images: Tensor) -> tuple[Tensor, Tensor]:
    """Takes RGB from -1 to 1, at 299 px."""
    classic = layers["fc/bias"].shape[0] == CLASSIC_OUTPUTS

    def unit(name: str, x: Tensor, stride: int = 1, padded: bool = True) -> Tensor:
        return ops.relu(convolve(layers, f"{name}.conv", x, stride, padded))

    def branch(name: str, x: Tensor, length: int = 0, stride: int = 1) -> Tensor:
        """The unit `name`, or `name`_1 to `name`_`length`, of which the last has the stride."""
        *early, last = [f"{name}_{number}" for number in range(1, length + 1)] or [name]
        for each in early:
            x = unit(each, x)
        return unit(last, x, stride, padded=stride == 1)

    def fork(name: str, x: Tensor) -> list[Tensor]:
        return [unit(f"{name}a", x), unit(f"{name}b", x)]

    def pooled(block: str, x: Tensor) -> Tensor:
        if not classic:
            x = ops.average_pool(pad_sides(x, 1), 3, 1)
        else:
            x = (ops.max_pool if block == "Mixed_7c" else ops.average_pool)(x, 3, 1, "same")
        return unit(f"{block}.branch_pool", x)

    def branches(block: str, x: Tensor) -> list[Tensor]:
        b = f"{block}.branch"
        if block == "Mixed_6a":
            halved = [branch(f"{b}3x3", x, stride=2), branch(f"{b}3x3dbl", x, 3, stride=2)]
            return [*halved, ops.max_pool(x, 3, 2)]
        if block == "Mixed_7a":
            halved = [branch(f"{b}3x3", x, 2, stride=2), branch(f"{b}7x7x3", x, 4, stride=2)]
            return [*halved, ops.max_pool(x, 3, 2)]
        if block.startswith("Mixed_5"):
            middle = [branch(f"{b}5x5", x, 2), branch(f"{b}3x3dbl", x, 3)]
        elif block.startswith("Mixed_6"):
            middle = [branch(f"{b}7x7", x, 3), branch(f"{b}7x7dbl", x, 5)]
        else:
            middle = fork(f"{b}3x3_2", branch(f"{b}3x3", x, 1))
            middle += fork(f"{b}3x3dbl_3", branch(f"{b}3x3dbl", x, 2))
        return [unit(f"{b}1x1", x), *middle, pooled(block, x)]

    x = unit("Conv2d_2a_3x3", unit("Conv2d_1a_3x3", images, 2, padded=False), padded=False)
    x = ops.max_pool(unit("Conv2d_2b_3x3", x), 3, 2)
    x = ops.max_pool(unit("Conv2d_4a_3x3", unit("Conv2d_3b_1x1", x), padded=False), 3, 2)
    for block in ("5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"):
        x = ops.concatenate(branches(f"Mixed_{block}", x), axis=-1)
    features = ops.mean(x, axis=(1, 2))
    logits = ops.matmul(features, layers["fc/kernel"])
    return features, logits if classic else logits + layers["fc/bias"]
