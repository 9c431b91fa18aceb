"""These functions crop clips [N, T, H, W, C] and change their colours."""

import numpy as np

from ssl_trainers.datasets.sources.arrays import LUMA
from ssl_trainers.preprocess.augment import inception_jitter
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import interpolation
from ssl_trainers.utils.deferred import Tensor, ops

_GREY_SHARE = 0.2


def random_clip_crop(
    clips: Tensor, random: Random, side: int, min_scale: float, mirrored: Tensor
) -> Tensor:
    """Cut one square from all frames of a clip, after a rescale by `min_scale` to 1."""
    scale = random.uniform((1,), min_scale, 1.0)
    choices = (ops.maximum(ops.floor(n * scale) - side + 1, 1.0) for n in clips.shape[2:4])
    corners = [ops.floor(random.uniform((1,)) * count) for count in choices]
    return _crop(clips, corners, side, scale, mirrored)


def centre_clip_crop(clips: Tensor, side: int, scale: float, mirrored: bool = False) -> Tensor:
    ones = np.ones((1, 1), np.float32)  # for all clips alike
    corners = [ones * max((n * scale - side) // 2, 0) for n in clips.shape[2:4]]
    return _crop(clips, corners, side, ones * scale, np.full(len(ones), mirrored))


def jitter_frames(clips: Tensor, random: Random) -> Tensor:
    """Vary each frame by itself, so that a drift of colour cannot tell the order of the frames."""
    per_frame = random.for_each(clips.shape[1])
    frames = inception_jitter(ops.reshape(clips, (-1, *clips.shape[2:])), per_frame)
    grey = ops.matmul(frames, LUMA[:, None].repeat(3, axis=1))
    return ops.reshape(choose(per_frame.coin(_GREY_SHARE), grey, frames), clips.shape)


def _crop(
    clips: Tensor, corners: list[Tensor], side: int, scale: Tensor, mirrored: Tensor
) -> Tensor:
    """Crop by two matrix products. `corners` [N, 1] count pixels of the rescaled frames."""
    _, length, height, width, channels = clips.shape
    centres = np.arange(side, dtype=np.float32)[None] + 0.5
    across = choose(mirrored, centres[:, ::-1].copy(), centres)
    rows = interpolation((corners[0] + centres) / scale - 0.5, height)
    columns = interpolation((corners[1] + across) / scale - 0.5, width)
    x = ops.matmul(rows[:, None], ops.reshape(clips, (-1, length, height, width * channels)))
    alike = np.eye(channels, dtype=np.float32)[:, None]
    interleaved = ops.transpose(columns, (0, 2, 1))[:, :, None, :, None] * alike
    x = ops.matmul(
        ops.reshape(x, (-1, length * side, width * channels)),
        ops.reshape(interleaved, (-1, width * channels, side * channels)),
    )
    return ops.reshape(x, (-1, length, side, side, channels))
