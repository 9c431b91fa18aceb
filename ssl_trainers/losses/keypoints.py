"""These functions turn logits [B, h, w, J] into positions and errors. Poses are [B, J, 3]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops

MEASURES = 4  # of a joint's `disagreement`
RIGHT_SIMILARITY = 0.99  # a joint that is this similar to the truth needs no correction
MOVES_BETWEEN = 0.6, 0.8  # probabilities of error: a joint stays below, and moves fully above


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


def disagreement(located: Located, pose: Tensor, stride: int) -> Tensor:
    """Measure how each heat map contradicts the joint in `pose`, as [B, J, MEASURES].

    The measures are the distance to the expected place, the map's surprise at the joint, its
    entropy, and 1. They are all 0 for an absent joint.
    """
    log_q, cells = map(ops.stop_gradient, located)
    points, present = ops.split(pose, [2], axis=2)
    distance = ops.sqrt(ops.sum(ops.square(stride * cells - points), axis=2))
    surprise = -ops.sum(target_maps(points / stride, log_q.shape[2:]) * log_q, axis=(2, 3))
    entropy = -ops.sum(ops.exp(log_q) * log_q, axis=(2, 3))
    measures = [ops.log(1 + x) for x in (distance, surprise, entropy)]  # ONNX has no log1p.
    return present * ops.stack([*measures, ops.ones_like(distance)], axis=2)


def gate_loss(
    logits: Tensor, pose: Tensor, true: Tensor, area: Tensor, sigmas: Sequence[float]
) -> Tensor:
    """Return the cross-entropy of logits [B, J, 1] that the joints of `pose` are wrong.

    Joints that are absent or unlabelled count as 0.
    """
    is_wrong = ops.cast(_similarities(pose, true, area, sigmas) < RIGHT_SIMILARITY, "float32")
    return ops.mean(pose[..., 2:] * true[..., 2:] * (ops.softplus(logits) - is_wrong * logits))


def gated(pose: Tensor, found: Tensor, logits: Tensor) -> Tensor:
    """Move the joints of `pose` to the places `found` [B, J, 2], if they are surely wrong."""
    points, present = ops.split(pose, [2], axis=2)
    least, full = MOVES_BETWEEN
    share = ops.clip((ops.sigmoid(logits) - least) / (full - least), 0, 1)
    return ops.where(present > 0, points + share * (found - points), found)


def keypoint_similarity(
    pose: Tensor, true: Tensor, area: Tensor, sigmas: Sequence[float]
) -> Tensor:
    """Return COCO's OKS [B], over the labelled joints. An absent joint scores 0."""
    v = true[..., 2:]
    scores = v * _similarities(pose, true, area, sigmas)
    return ops.sum(scores, axis=(1, 2)) / ops.maximum(ops.sum(v, axis=(1, 2)), 1)


def _similarities(pose: Tensor, true: Tensor, area: Tensor, sigmas: Sequence[float]) -> Tensor:
    (points, present), (truth, _) = (ops.split(p, [2], axis=2) for p in (pose, true))
    variances = np.square(2 * np.array(sigmas, np.float32))[:, None]
    spread = 2 * ops.reshape(area, (-1, 1, 1)) * variances
    return present * ops.exp(-ops.sum(ops.square(points - truth), axis=2, keepdims=True) / spread)
