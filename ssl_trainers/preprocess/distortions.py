"""The views of Chen et al., "A Simple Framework for Contrastive Learning", for a whole batch.

Cropping, mirroring and blurring are one matrix per axis, and all changes of colour one more.
"""

import math

import numpy as np

from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, separable
from ssl_trainers.utils.deferred import Tensor, ops

_LOG_ASPECT = math.log(4 / 3)
_BLUR_DEVIATION = (0.1 / 224, 2.0 / 224)  # of a view's side
_JITTERED = 0.8  # share of the views
_FACTOR_RANGE, _HUE_RANGE = 0.8, 0.2  # at strength 1; hue in turns
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def random_boxes(
    images: Tensor,
    random: Random,
    size: Size,
    areas: tuple[float, float],
    *,
    mirror: bool = True,
    blur: float = 0.0,
) -> Tensor:
    """A box of each image, resized. `areas` bound its share; `blur` is a probability."""
    area = random.uniform((1,), *areas)
    aspect = ops.exp(random.uniform((1,), -_LOG_ASPECT, _LOG_ASPECT))
    aspect = ops.minimum(ops.maximum(aspect, area), 1 / area)  # so that the box fits
    shares = ops.sqrt(area / aspect), ops.sqrt(area * aspect)
    directions = 1.0, 1 - 2 * _happens(random, 0.5 * mirror, (1,))
    matrices = [
        _resampling(share * whole, random.uniform((1,)), direction, whole, length)
        for share, direction, whole, length in zip(
            shares, directions, images.shape[1:3], size, strict=True
        )
    ]
    if blur:
        deviation = random.uniform((1, 1), *_BLUR_DEVIATION) * _happens(random, blur, (1, 1))
        matrices = [ops.matmul(gaussian_blurring(deviation, m.shape[1]), m) for m in matrices]
    return separable(images, *matrices)


def distort_colours(images: Tensor, random: Random, strength: float, grey: float) -> Tensor:
    """Brightness and contrast; for three channels also saturation, hue and, with probability
    `grey`, the loss of all colour. Values are clipped once, at the end.
    """
    count, height, width, channels = images.shape
    one = (1, 1)
    strength = strength * _happens(random, _JITTERED, one)
    brightness, contrast, saturation = (
        ops.relu(1 + strength * random.uniform(one, -_FACTOR_RANGE, _FACTOR_RANGE))
        for _ in range(3)
    )
    pixels = ops.reshape(images, (count, height * width, channels))
    level = ops.mean(pixels, axis=(1, 2), keepdims=True)
    if channels == 3:
        hue = 2 * math.pi * strength * random.uniform(one, -_HUE_RANGE, _HUE_RANGE)
        mixing = _chroma_mixing(saturation * (1 - _happens(random, grey, one)), hue)
        pixels = ops.matmul(pixels, brightness * contrast * mixing)
    else:
        pixels *= brightness * contrast
    offset = brightness * ((1 - contrast) * level + 1) - 1  # brightness scales from black, at -1
    flat = ops.reshape(pixels, (count, -1)) + ops.reshape(offset, (count, 1))
    return ops.reshape(ops.clip(flat, -1.0, 1.0), images.shape)


def solarize(images: Tensor, random: Random, probability: float) -> Tensor:
    """Invert the values above middle grey."""
    return choose(random.coin(probability), -ops.abs(images), images)


def _happens(random: Random, probability: float, shape: tuple[int, ...]) -> Tensor:
    return ops.cast(random.coin(probability, shape), "float32")


def _resampling(
    extent: Tensor, place: Tensor, direction: Tensor, whole: int, length: int
) -> Tensor:
    """[B, length, whole]: a triangle filter that widens as it shrinks, so that nothing aliases."""
    offsets = (np.arange(length, dtype=np.float32) + 0.5) / length - 0.5
    centres = place * (whole - extent) + extent * (0.5 + direction * offsets) - 0.5
    distance = ops.abs(centres[:, :, None] - np.arange(whole, dtype=np.float32))
    return _summing_to_one(ops.relu(ops.maximum(extent / length, 1.0)[:, :, None] - distance))


def gaussian_blurring(deviation: Tensor, length: int) -> Tensor:
    """[B, length, length], for a `deviation` [B, 1, 1] in shares of the length."""
    along = np.arange(length, dtype=np.float32) / length
    squares = np.square(along[:, None] - along)
    return _summing_to_one(ops.exp(squares * (-0.5 / ops.maximum(ops.square(deviation), 1e-12))))


def _summing_to_one(weights: Tensor) -> Tensor:
    return weights * (1 / ops.sum(weights, axis=2, keepdims=True))


def _chroma_mixing(saturation: Tensor, hue: Tensor) -> Tensor:
    """[B, 3, 3], for rows of RGB: keep the luma Y; scale and turn the chroma (I, Q)."""
    in_yiq = np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])
    luma, chroma, turned = ((np.linalg.inv(_YIQ) @ m @ _YIQ).T.astype(np.float32) for m in in_yiq)
    return saturation * (ops.cos(hue) * chroma + ops.sin(hue) * turned) + luma
