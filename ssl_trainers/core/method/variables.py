"""A network's variables get stable names, and initial values that no engine can change."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.utils.cores import one_thread
from ssl_trainers.utils.deferred import keras

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal cut off at ±2


def stable_names(siblings: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Number unnamed layers among their siblings, because Keras numbers them per process."""
    unnamed: Counter[str] = Counter()
    for layer in siblings:
        name, stem = layer.name, re.sub(r"_\d+$", "", layer.name)
        if stem.replace("_", "") == type(layer).__name__.lower().replace("_", ""):
            name = f"{stem}_{unnamed[stem]}" if unnamed[stem] else stem
            unnamed[stem] += 1
        yield name, layer


def named_layers(layer: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield `layer` and all layers within it, each with its path."""
    yield path, layer
    for name, child in stable_names(_children(layer)):
        yield from named_layers(child, f"{path}/{name}")


def own_weights(layer: Any) -> list[Any]:
    inherited = {id(weight) for child in _children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inherited]


def initial_value(name: str, variable: Any, layer: Any, seed: int) -> np.ndarray:
    """Draw in NumPy what the layer's initializer describes; Keras's draws differ by engine."""
    random = generator(seed, Purpose.WEIGHTS, zlib.crc32(name.encode()))
    initializer = getattr(layer, f"{variable.name}_initializer", None)
    shape, kinds = tuple(variable.shape), keras.initializers
    if isinstance(initializer, kinds.VarianceScaling):
        deviation = math.sqrt(initializer.scale / _fan(shape, initializer.mode))
        if initializer.distribution == "uniform":
            values = deviation * math.sqrt(3) * (2 * random.random(shape, np.float32) - 1)
        elif initializer.distribution == "truncated_normal":
            values = deviation / _TRUNCATED_DEVIATION * _truncated_normal(random, shape)
        else:
            values = deviation * random.standard_normal(shape, np.float32)
    elif isinstance(initializer, kinds.TruncatedNormal):
        values = initializer.mean + initializer.stddev * _truncated_normal(random, shape)
    elif isinstance(initializer, kinds.RandomNormal):
        values = random.normal(initializer.mean, initializer.stddev, shape)
    elif isinstance(initializer, kinds.RandomUniform):
        values = random.uniform(initializer.minval, initializer.maxval, shape)
    elif isinstance(initializer, kinds.Orthogonal):
        with one_thread():
            left, _, right = np.linalg.svd(random.normal(size=shape).reshape(-1, shape[-1]), False)
        values = initializer.gain * (left @ right).reshape(shape)
    else:
        values = keras.ops.convert_to_numpy(variable.value)
    return np.array(values, variable.dtype)


def _children(layer: Any) -> list[Any]:
    # `Model.layers` calls this too; plain layers have no public way to list theirs.
    return layer._flatten_layers(include_self=False, recursive=False)


def _fan(shape: tuple[int, ...], mode: str) -> float:
    window = math.prod(shape[:-2])
    fan_in, fan_out = (
        window * size for size in ((1, 1, *shape)[-2:] if len(shape) != 1 else shape * 2)
    )
    return max(1.0, {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode])


def _truncated_normal(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    values = random.standard_normal(math.prod(shape), np.float32)
    while len(outside := np.flatnonzero(np.abs(values) > 2)):
        values[outside] = random.standard_normal(len(outside), np.float32)
    return values.reshape(shape)
