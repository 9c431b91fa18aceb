"""The extractors only ever run forward, straight from PyTorch's variable names.

They are functions of `layers`: for each convolution a kernel and a bias, with its batch norm
folded in, and the classifier as `fc`. Each returns features [B, D] and logits.
"""

from collections.abc import Mapping

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops

Layers = Mapping[str, Tensor]


def fold(
    stored: Mapping[str, np.ndarray], pairs: Mapping[str, str], epsilon: float
) -> dict[str, np.ndarray]:
    """Fold into each convolution the batch norm that `pairs` names, in Keras's layout."""
    layers = {"fc/kernel": stored["fc.weight"].T, "fc/bias": stored["fc.bias"]}
    for conv, norm in pairs.items():
        variance = stored[f"{norm}.running_var"].astype(np.float64)
        gain = stored[f"{norm}.weight"] / np.sqrt(variance + epsilon)
        layers[f"{conv}/kernel"] = stored[f"{conv}.weight"].transpose(2, 3, 1, 0) * gain
        layers[f"{conv}/bias"] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
    return {name: np.ascontiguousarray(values, np.float32) for name, values in layers.items()}


def convolve(layers: Layers, name: str, x: Tensor, stride: int = 1, padded: bool = True) -> Tensor:
    kernel = layers[f"{name}/kernel"]
    if padded and stride > 1:  # with a stride, "same" pads the end more than the start
        x, padded = pad_sides(x, kernel.shape[0] // 2), False
    return ops.conv(x, kernel, stride, "same" if padded else "valid") + layers[f"{name}/bias"]


def pad_sides(x: Tensor, pixels: int) -> Tensor:
    return ops.pad(x, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0))) if pixels else x


def resnet18_layers(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    convs = [name.removesuffix(".weight") for name, values in stored.items() if values.ndim == 4]
    pairs = {c: c.replace("conv", "bn").replace("downsample.0", "downsample.1") for c in convs}
    return fold(stored, pairs, epsilon=1e-5)


def resnet18(layers: Layers, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features and logits of RGB images in [-1, 1]."""
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    x = ops.relu(convolve(layers, "conv1", ((images + 1) / 2 - mean) / deviation, 2))
    x = ops.max_pool(pad_sides(x, 1), 3, 2)
    for stage in range(1, 5):
        for unit in range(2):
            name, stride = f"layer{stage}.{unit}", 2 if stage > 1 and unit == 0 else 1
            shortcut = convolve(layers, f"{name}.downsample.0", x, 2) if stride > 1 else x
            x = ops.relu(convolve(layers, f"{name}.conv1", x, stride))
            x = ops.relu(convolve(layers, f"{name}.conv2", x) + shortcut)
    features = ops.mean(x, axis=(1, 2))
    return features, ops.matmul(features, layers["fc/kernel"]) + layers["fc/bias"]
