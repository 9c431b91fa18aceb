"""A network is tested on these fixed crops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_trainers.preprocess.resample import Size, crop_and_resize, crop_sides
from ssl_trainers.utils.deferred import Tensor, ops

USUAL_CROP = 0.875  # share of a side, where crops need a margin and none is given


class View(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    mirrored: bool = False

    def cut(self, images: Tensor) -> Tensor:
        top, left, height, width, _ = self
        window = images[..., top : top + height, left : left + width, :]
        return window[..., ::-1, :] if self.mirrored else window


def central_crop(images: Tensor, size: int | Size) -> Tensor:
    """Cut `size` pixels, a side or (height, width), from the middle of images [B, H, W, C]."""
    size = crop_sides(images, size)
    top, left = ((whole - own) // 2 for whole, own in zip(images.shape[1:3], size, strict=True))
    return View(top, left, *size).cut(images)


def crop_size(size: Sequence[int], fraction: float) -> Size:
    """Return about `fraction` of each side, with even margins so that a central crop is centred."""
    height, width = (
        side - 2 * min(round(side * (1 - fraction) / 2), (side - 1) // 2) for side in size
    )
    return height, width


def pre_crop_size(size: Size) -> Size:
    """Return the usual size of an image that `size` is to be cut from."""
    return size[0] + size[0] // 8, size[1] + size[1] // 8


def fixed_views(size: Sequence[int], fraction: float, ten_crop: bool = False) -> list[View]:
    """Return the centre; with `ten_crop` also the four corners, and all five mirrored."""
    height, width = crop_size(size, fraction)
    bottom, right = size[0] - height, size[1] - width
    centre = (bottom // 2, right // 2)
    if not ten_crop:
        return [View(*centre, height, width)]
    corners = [centre, (0, 0), (0, right), (bottom, 0), (bottom, right)]
    return [
        View(*corner, height, width, mirrored) for mirrored in (False, True) for corner in corners
    ]


def resize(images: Tensor, size: Size) -> Tensor:
    if tuple(images.shape[1:3]) == size:
        return images
    corners = ops.zeros((1, 2))
    return crop_and_resize(images, corners, corners + np.float32(images.shape[1:3]), size)
