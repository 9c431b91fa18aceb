"""These functions turn logits [B, h, w, J] into positions and errors. Poses are [B, J, 3]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


class Located(NamedTuple):
    log_q: Tensor  # [B, J, h, w]: the spatial softmax
    cells: Tensor  # [B, J, 2]: the expected x and y


def locate(logits: Tensor) -> Located:
    _, height, width, joints = logits.shape
    by_joint = ops.transpose(ops.cast(logits, "float32"), (0, 3, 1, 2))
    log_q = ops.log_softmax(ops.reshape(by_joint, (-1, height * width)))
    indices = np.indices((height, width), np.float32)[::-1].reshape(2, -1).T
    cells = ops.matmul(ops.exp(log_q), indices)
    return Located(
        ops.reshape(log_q, (-1, joints, height, width)), ops.reshape(cells, (-1, joints, 2))
    )


def target_maps(cells: Tensor, size: Sequence[int]) -> Tensor:
    """Return maps [B, J, h, w] that share a unit mass bilinearly among the cells around a point."""
    shares = []
    for position, length in zip(ops.split(cells, 2, axis=2)[::-1], size, strict=True):
        within = ops.clip(position, 0, length - 1)  # as renormalising at the border would
        shares.append(ops.relu(1 - ops.abs(within - np.arange(length, dtype=np.float32))))
    return ops.expand_dims(shares[0], 3) * ops.expand_dims(shares[1], 2)


def pose_losses(located: Located, true: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the losses of the heat maps and of the coordinates. Unlabelled joints count as 0."""
    points, v = ops.split(true, [2], axis=2)
    c = points / stride
    entropies = -ops.sum(target_maps(c, located.log_q.shape[2:]) * located.log_q, axis=(2, 3))
    return ops.mean(ops.squeeze(v, 2) * entropies), ops.mean(v * ops.abs(located.cells - c))


def keypoint_similarity(
    pose: Tensor, true: Tensor, area: Tensor, sigmas: Sequence[float]
) -> Tensor:
    """Return COCO's OKS [B], over the labelled joints. An absent joint scores 0."""
    (points, present), (truth, v) = (ops.split(p, [2], axis=2) for p in (pose, true))
    variances = np.square(2 * np.array(sigmas, np.float32))[:, None]
    spread = 2 * ops.reshape(area, (-1, 1, 1)) * variances
    scores = present * ops.exp(-ops.sum(ops.square(points - truth), axis=2, keepdims=True) / spread)
    return ops.sum(v * scores, axis=(1, 2)) / ops.maximum(ops.sum(v, axis=(1, 2)), 1)
