"""These augmentations change an image at random, but keep what it shows."""

import math

import numpy as np

from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, crop, crop_and_resize, crop_sides
from ssl_trainers.utils.deferred import Tensor, ops

_ASPECT_RANGE = (0.75, 1.33)
_BRIGHTNESS = 2 * 32 / 255  # ±32 of 255, on a scale from -1 to 1
_PADDING = 4  # pixels
_SATURATION_RANGE = (0.5, 1.5)


def random_mirror(images: Tensor, random: Random, probability: float = 0.5) -> Tensor:
    """Swap left and right in each of the images [B, H, W, C] with this probability."""
    return choose(random.coin(probability), ops.flip(images, axis=2), images)


def random_orientation(images: Tensor, random: Random) -> Tensor:
    """Apply one of the eight flips and quarter turns of a square, or of a rectangle's four."""
    images = random_mirror(choose(random.coin(), ops.flip(images, axis=1), images), random)
    if images.shape[1] != images.shape[2]:
        return images
    return choose(random.coin(), ops.transpose(images, (0, 2, 1, 3)), images)


def random_crop(images: Tensor, random: Random, size: int | Size) -> Tensor:
    """Cut `size` pixels, a side or (height, width), from anywhere in each image [B, H, W, C]."""
    if (size := crop_sides(images, size)) == tuple(images.shape[1:3]):
        return images
    corners = [random.integers(0, images.shape[axis + 1] - size[axis]) for axis in range(2)]
    return crop(images, ops.stack(corners, axis=1), size)


def inception_crop(images: Tensor, random: Random, min_area: float, size: Size) -> Tensor:
    """Resize a box of `min_area` to all of the image's area, bilinearly or bicubically."""
    corners, extents, cubic = inception_box(random, min_area, images.shape[1:3])
    return ops.clip(crop_and_resize(images, corners, extents, size, cubic), -1.0, 1.0)


def inception_box(random: Random, min_area: float, size: Size) -> tuple[Tensor, Tensor, Tensor]:
    """Draw the corners and extents [B, 2] of `inception_crop`, and which crops are bicubic."""
    area = random.uniform((), min_area, 1.0)
    aspect = ops.exp(random.uniform((), *map(math.log, _ASPECT_RANGE)))
    aspect = ops.minimum(ops.maximum(aspect, area), 1 / area)  # so that the box fits
    whole = np.array(size, np.float32)
    extents = ops.sqrt(ops.stack([area / aspect, area * aspect], axis=1)) * whole
    return random.uniform((2,)) * (whole - extents), extents, random.coin()


def inception_jitter(images: Tensor, random: Random) -> Tensor:
    """Vary the brightness and, for three channels, saturation, in random order."""
    shift = random.uniform((1, 1, 1), -_BRIGHTNESS, _BRIGHTNESS)
    if images.shape[-1] == 3:
        early = shift * ops.cast(random.coin(shape=(1, 1, 1)), "float32")
        images = ops.clip(images + early, -1.0, 1.0)
        images = saturate(images, random.uniform((1, 1, 1), *_SATURATION_RANGE))
        shift = shift - early
    return ops.clip(images + shift, -1.0, 1.0)


def padded_crop(images: Tensor, random: Random, size: Size) -> Tensor:
    """Pad with black, crop, and vary the brightness and contrast, as is usual for CIFAR."""
    padded = ops.pad(images, ((0, 0), (_PADDING,) * 2, (_PADDING,) * 2, (0, 0)), constant_values=-1)
    x = random_crop(padded, random, size) + random.uniform((1, 1, 1), -63 / 127.5, 63 / 127.5)
    level = ops.mean(x, axis=(1, 2), keepdims=True)
    return level + (x - level) * random.uniform((1, 1, 1), 0.2, 1.8)


def saturate(images: Tensor, factor: Tensor) -> Tensor:
    """Multiply HSV saturation, up to its limit of 1, and keep hue and value."""
    # As planes: broadcasting along a last axis of three is several times slower.
    red, green, blue = planes = ops.unstack(ops.transpose(images, (3, 0, 1, 2)))
    value = ops.maximum(ops.maximum(red, green), blue)
    chroma = value - ops.minimum(ops.minimum(red, green), blue)
    factor = ops.minimum(ops.reshape(factor, (-1, 1, 1)), (value + 1) / ops.maximum(chroma, 1e-6))
    saturated = ops.stack([value + factor * (plane - value) for plane in planes])
    return ops.transpose(saturated, (1, 2, 3, 0))
