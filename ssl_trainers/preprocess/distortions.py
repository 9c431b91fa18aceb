"""These are the views of Chen et al., "A Simple Framework for Contrastive Learning", batched.

Cropping, mirroring and blurring are one matrix per axis, and all changes of colour one more.
"""

import math

import numpy as np

from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, separable
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_LOG_ASPECT = math.log(4 / 3)
_BLUR_DEVIATION = (0.1 / 224, 2.0 / 224)  # of a view's side
_JITTERED = 0.8  # share of the views
_FACTOR_RANGE, _HUE_RANGE = 0.8, 0.2  # at strength 1; hue in turns
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def random_resized_crop(
    images: Tensor,
    random: Random,
    size: int | Size,
    areas: tuple[float, float] = (0.2, 1.0),
    *,
    mirror: bool = False,
    blur: float = 0.0,
) -> Tensor:
    """Resize a random box of each image [B, H, W, C] to `size`, a side or (height, width).

    `areas` bound the box's share of the image, and its proportions are 3/4 to 4/3 of the image's.
    `mirror` mirrors half of the results, and `blur` is the probability of SimCLR's Gaussian blur.
    """
    if not 0 < areas[0] <= areas[1] <= 1:
        raise UserError(f"A crop's areas are two rising shares, such as (0.2, 1), not {areas}.")
    area = random.uniform((1,), *areas)
    aspect = ops.exp(random.uniform((1,), -_LOG_ASPECT, _LOG_ASPECT))
    aspect = ops.minimum(ops.maximum(aspect, area), 1 / area)  # so that the box fits
    shares = ops.sqrt(area / aspect), ops.sqrt(area * aspect)
    directions = 1.0, 1 - 2 * _happens(random, 0.5 * mirror, (1,))
    matrices = [
        _resampling(share * whole, random.uniform((1,)), direction, whole, length)
        for share, direction, whole, length in zip(
            shares, directions, images.shape[1:3], np.broadcast_to(size, 2).tolist(), strict=True
        )
    ]
    if blur:
        deviation = random.uniform((1, 1), *_BLUR_DEVIATION) * _happens(random, blur, (1, 1))
        matrices = [ops.matmul(gaussian_blurring(deviation, m.shape[1]), m) for m in matrices]
    return separable(images, *matrices)


def colour_jitter(
    images: Tensor, random: Random, strength: float = 0.5, *, grey: float = 0.0
) -> Tensor:
    """Vary the colours of four in five images [B, H, W, C], which run from -1 to 1 and stay so.

    Brightness and contrast change by up to 0.8·strength. With three channels, so does saturation,
    hue turns by up to 0.2·strength of the circle, and `grey` is the probability of losing colour.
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


def random_solarize(images: Tensor, random: Random, probability: float = 0.2) -> Tensor:
    """Invert the values above 0 in each image [B, H, W, C], from -1 to 1, with this probability."""
    return choose(random.coin(probability), -ops.abs(images), images)


def _happens(random: Random, probability: float, shape: tuple[int, ...]) -> Tensor:
    return ops.cast(random.coin(probability, shape), "float32")


def _resampling(
    extent: Tensor, place: Tensor, direction: Tensor, whole: int, length: int
) -> Tensor:
    """Return a triangle filter [B, length, whole], which widens as it shrinks against aliasing."""
    offsets = (np.arange(length, dtype=np.float32) + 0.5) / length - 0.5
    centres = place * (whole - extent) + extent * (0.5 + direction * offsets) - 0.5
    distance = ops.abs(centres[:, :, None] - np.arange(whole, dtype=np.float32))
    return _summing_to_one(ops.relu(ops.maximum(extent / length, 1.0)[:, :, None] - distance))


def gaussian_blurring(deviation: Tensor, length: int) -> Tensor:
    """Return a blur [B, length, length], for a `deviation` [B, 1, 1] in shares of the length."""
    along = np.arange(length, dtype=np.float32) / length
    squares = np.square(along[:, None] - along)
    return _summing_to_one(ops.exp(squares * (-0.5 / ops.maximum(ops.square(deviation), 1e-12))))


def _summing_to_one(weights: Tensor) -> Tensor:
    return weights * (1 / ops.sum(weights, axis=2, keepdims=True))


def _chroma_mixing(saturation: Tensor, hue: Tensor) -> Tensor:
    """Return [B, 3, 3] for rows of RGB. It keeps the luma, and scales and turns the chroma."""
    in_yiq = np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])
    luma, chroma, turned = ((np.linalg.inv(_YIQ) @ m @ _YIQ).T.astype(np.float32) for m in in_yiq)
    return saturation * (ops.cos(hue) * chroma + ops.sin(hue) * turned) + luma
