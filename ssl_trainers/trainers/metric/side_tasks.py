"""Beside its embedding, `metric` may learn to predict the image, its keypoints and its mask."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.datasets.labels.annotations import FOREGROUND
from ssl_trainers.datasets.poses.skeletons import COCO
from ssl_trainers.losses import mean_squared_error
from ssl_trainers.preprocess.reidentification import heat_maps
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.preprocess.warps import Warp
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

RECONSTRUCTION_MULTIPLE = 32  # a quarter of a side, halved three times
_DIVISORS = (1, 2, 4)
_JOINT_GROUPS = (5, 2, 2, 4, 2, 2)
_GROUP_SHARE = 170 / 2048  # of the last layer's channels; the mask reads what the groups leave
_SHOWN = 8


class ForwardPass(NamedTuple):
    x: Tensor  # the network's input
    warp: Warp  # by which it came from the batch's images
    last_map: Tensor
    embedding: Tensor


def side_tasks(
    config: MetricConfig, shape: tuple[int, int, int], last_map: Sequence[int]
) -> list["SideTask"]:
    """Build the tasks that the config asks for. Each returns one loss, already weighted."""
    tasks: list[SideTask] = [Reconstruction(config, shape)] if config.reconstruction else []
    if not (config.keypoints or config.masks):
        return tasks
    stride = architecture(config).stride
    if stride < 4 or stride.bit_count() > 1 or [stride * n for n in last_map[:2]] != [*shape[:2]]:
        raise UserError(
            f"The map of {config.model} does not double to half of the image, as keypoints and "
            "masks need. Give another --model."
        )
    group = max(1, int(last_map[-1] * _GROUP_SHARE))
    if last_map[-1] <= group * len(_JOINT_GROUPS):
        raise UserError("The last layer has too few channels to share out. Raise --width.")
    doublings = stride.bit_length() - 2
    if config.keypoints:
        tasks.append(Keypoints(config, group, doublings))
    if config.masks:
        tasks.append(Mask(config, last_map[-1] - group * len(_JOINT_GROUPS), doublings))
    return tasks


class Reconstruction:
    def __init__(self, config: MetricConfig, shape: tuple[int, int, int]) -> None:
        self._weight, (height, width, channels) = config.reconstruction, shape
        self.networks = [
            models.image_decoder(
                f"decoder{n}",
                config.embedding_dim,
                (height // n, width // n, channels),
                config.width,
            )
            for n in _DIVISORS
        ]

    def __call__(self, batch: Batch, forward: ForwardPass) -> Outcome:
        decoded = [ops.cast(decoder(forward.embedding), "float32") for decoder in self.networks]
        errors = [mean_squared_error(y, smooth_resize(forward.x, y.shape[1:3])) for y in decoded]
        loss = sum(errors) / 4  # from black to white is 2
        pictures = {"imgs/reconstruction": _rows(forward.x, decoded[0])}
        return Outcome({"": self._weight * loss}, {"losses/reconstruction": loss}, pictures)


class Keypoints:
    """One decoder serves all groups of joints. Each reads channels of its own."""

    def __init__(self, config: MetricConfig, channels: int, doublings: int) -> None:
        self._config, self._channels = config, channels
        self.decoder = models.map_decoder("keypoint_decoder", channels, doublings, config.width)
        self.heads = [
            models.map_head(f"keypoint_head{number}", joints, config.width)
            for number, joints in enumerate(_JOINT_GROUPS, 1)
        ]
        self.networks = [self.decoder, *self.heads]

    def _predict(self, last_map: Tensor) -> Tensor:
        groups = len(self.heads)
        slices = ops.split(last_map[..., : groups * self._channels], groups, axis=-1)
        decoded = ops.split(self.decoder(ops.concatenate(slices), training=True), groups)
        maps = [head(x, training=True) for head, x in zip(self.heads, decoded, strict=True)]
        return ops.concatenate(maps, axis=-1)

    def __call__(self, batch: Batch, forward: ForwardPass) -> Outcome:
        keypoints, predicted = batch.annotations["keypoints"], self._predict(forward.last_map)
        target = heat_maps(keypoints, forward.warp, predicted.shape[1:3])
        is_annotated = ops.reshape(ops.max(keypoints[..., 2], axis=1), (-1, 1, 1, 1))
        shares = np.repeat(np.array(_JOINT_GROUPS, np.float32) / len(COCO), _JOINT_GROUPS)
        weights = is_annotated * shares
        loss = _half_sum(weights * ops.square(predicted - target), self._config.rows)
        shown = (2 * ops.max(maps, axis=-1, keepdims=True) - 1 for maps in (target, predicted))
        pictures = {"imgs/keypoints": _rows(*shown)}
        weighted = self._config.keypoint_weight * loss
        return Outcome({"": weighted}, {"losses/keypoints": loss}, pictures)


class Mask:
    def __init__(self, config: MetricConfig, channels: int, doublings: int) -> None:
        self._config, self._channels = config, channels
        self.decoder = models.map_decoder("mask_decoder", channels, doublings, config.width)
        self.head = models.map_head("mask_head", 1, config.width)
        self.networks = [self.decoder, self.head]

    def __call__(self, batch: Batch, forward: ForwardPass) -> Outcome:
        decoded = self.decoder(forward.last_map[..., -self._channels :], training=True)
        predicted = self.head(decoded, training=True)
        grey = forward.warp(ops.cast(batch.annotations["masks"], "float32"), predicted.shape[1:3])
        target = ops.cast(grey > FOREGROUND, "float32")
        loss = _half_sum(ops.square(predicted - target), self._config.rows)
        pictures = {"imgs/masks": _rows(2 * target - 1, 2 * predicted - 1)}
        return Outcome({"": self._config.mask_weight * loss}, {"losses/mask": loss}, pictures)


SideTask = Reconstruction | Keypoints | Mask


def _half_sum(squares: Tensor, rows: int) -> Tensor:
    """Return a term whose mean over the towers is half the sum over all `rows` of the batch."""
    return ops.sum(squares) * (rows / squares.shape[0] / 2)


def _rows(wanted: Tensor, found: Tensor) -> Montage:
    columns = min(_SHOWN, wanted.shape[0])
    return Montage(ops.concatenate([wanted[:columns], found[:columns]]), 2, columns)
