"""Weights and images that follow from their names, so that tests can rebuild a slim checkpoint."""

import zlib

import numpy as np


def seeded_images(height: int, width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    blocks = (
        random.integers(0, 200, (2, height // 8 + 1, width // 8 + 1, 3)).repeat(8, 1).repeat(8, 2)
    )
    return (blocks[:, :height, :width] + random.integers(0, 56, (2, height, width, 3))).astype("u1")


def seeded_variable(name: str, shape: list[int]) -> np.ndarray:
    """Scaled so that the features stay near one, and still depend on the image."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if name.endswith("weights"):
        fan_in = np.prod(shape[:2] if name.endswith("depthwise_weights") else shape[:3])
        takes_bytes = name.startswith("resnet") and name.count("/") == 2
        deviation = np.sqrt(2 / fan_in) / (100 if takes_bytes else 1)
        return random.standard_normal(shape, np.float32) * np.float32(deviation)
    if name.endswith(("gamma", "variance")):
        ends_a_branch = name.endswith("conv3/BatchNorm/gamma")
        return (random.uniform(0.8, 1.2, shape) / (10 if ends_a_branch else 1)).astype(np.float32)
    return random.normal(0, 0.1, shape).astype(np.float32)
