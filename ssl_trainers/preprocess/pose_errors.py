"""This module draws the errors that pose estimators make, as often (Moon et al., CVPR 2019).

A joint's anchors are itself, its mirror joint, and those two of each neighbour. Candidates are
drawn in rings around the anchors, all at once, and one of those that are accepted is taken.
"""

import math
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.preprocess.poses import with_sides_swapped
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.utils.deferred import Tensor, ops

TYPES = GOOD, JITTER, INVERSION, SWAP, MISS = range(5)
TRIES = 16  # in each ring
_JITTER_RANGE = 0.5, 2.5  # of a pose's deviation on each axis, in units of σ·√area
_GUESSED_SHARE, _GUESS_DEVIATION = 0.3, 0.3  # of poses; in units of √area
# By the kind of joint. Jitter: with up to 10 labelled joints, and with more. Miss: with up to 5, up
# to 10, and more. Inversion. Swap: in a crowd, and otherwise.
_FREQUENCIES = {
    "nose":     (.15, .10,   .15, .10, .02,   .01,   .02, .01),
    "face":     (.20, .15,   .15, .10, .02,   .01,   .02, .01),
    "shoulder": (.20, .15,   .20, .13, .05,   .03,   .15, .06),
    "arm":      (.20, .15,   .25, .15, .10,   .03,   .15, .06),
    "hip":      (.25, .20,   .25, .15, .10,   .06,   .10, .03),
    "knee":     (.15, .10,   .25, .15, .10,   .06,   .10, .03),
    "ankle":    (.15, .10,   .20, .13, .05,   .06,   .10, .03),
    "ignored":  (0,) * 8,
}  # fmt: skip


class Ring(NamedTuple):
    type: int
    anchor: int
    similarities: tuple[float, float]  # at its inner and its outer edge
    rivals: list[int]  # the anchors that a candidate must keep away from
    weight: float = 1  # among the candidates of its type


class NoisyPose(NamedTuple):
    pose: Tensor  # [B, J, 3]
    types: Tensor  # [B, J]; meaningless where the joint is absent


def with_synthetic_errors(
    poses: Tensor, area: Tensor, overlap: Tensor, random: Random, skeleton: Skeleton
) -> NoisyPose:
    """Add errors. `poses` [B, 2 + neighbours, J, 3] are the truth, an estimate and neighbours."""
    joints, anchors = len(skeleton), _anchors(poses, skeleton)
    rings = _rings(anchors.shape[2])
    ring_types, own, similarities, _, ring_weights = zip(*rings, strict=True)
    shape = joints, len(rings), TRIES  # of what follows, after the batch

    sigmas = np.array(skeleton.sigmas, np.float32)[:, None, None]
    unit = ops.reshape(ops.sqrt(area), (-1, 1, 1, 1)) * sigmas
    inner, outer = (_radius(np.array(similarities)).T[..., None]).astype(np.float32)
    rho = unit * (inner + (outer - inner) * random.uniform(shape))
    angle = random.uniform(shape, 0, 2 * math.pi)
    x, y, accepted = ops.split(ops.take(anchors, np.array(own, np.int32), axis=2), 3, axis=3)
    x, y = x + rho * ops.cos(angle), y + rho * ops.sin(angle)

    is_miss = (np.array(ring_types) == MISS)[:, None]
    clearance = ops.square(ops.where(is_miss, unit * float(_radius(0.5)), rho))
    for number, anchor in enumerate(ops.split(anchors, anchors.shape[2], axis=2)):
        anchor_x, anchor_y, labelled = ops.split(anchor, 3, axis=3)
        is_rival = labelled * np.array([[number in ring.rivals] for ring in rings], np.float32)
        too_close = ops.square(x - anchor_x) + ops.square(y - anchor_y) <= clearance
        accepted = accepted * (1 - is_rival * ops.cast(too_close, "float32"))

    # A type's frequency is shared among its accepted candidates, and drops out if it has none.
    weights = accepted * np.array(ring_weights, np.float32)[:, None]
    membership = np.eye(len(TYPES), dtype=np.float32)[list(ring_types)]  # [rings, types]
    totals = ops.matmul(ops.sum(weights, axis=3), membership)
    labelled_joints = ops.sum(poses[:, 0, :, 2], axis=1)
    shares = frequencies(labelled_joints, overlap, skeleton) / ops.maximum(totals, 1e-6)
    chances = weights * ops.matmul(shares, membership.T)[..., None]
    chances = ops.reshape(chances, (-1, joints, len(rings) * TRIES))
    cumulative = ops.cumsum(chances, axis=2)
    total = ops.max(cumulative, axis=2, keepdims=True)
    reached = (cumulative >= total * random.uniform((joints, 1))) & (chances > 0)
    chosen = ops.argmax(ops.cast(reached, "float32"), axis=2)

    picks = ops.reshape(ops.one_hot(chosen, len(rings) * TRIES), (-1, *shape))
    present = anchors[:, :, 0, 2] * ops.cast(ops.any(reached, axis=2), "float32")
    pose = ops.stack(
        [ops.sum(picks * x, axis=(2, 3)), ops.sum(picks * y, axis=(2, 3)), present], axis=2
    )
    return NoisyPose(pose, ops.take(np.array(ring_types, np.int32), chosen // TRIES))


def with_jitter(pose: Tensor, area: Tensor, random: Random, skeleton: Skeleton) -> Tensor:
    """Add normal noise to all joints of `pose` [B, J, 3], of a strength that varies by person.

    The noise also varies from following each joint's σ to being alike for all joints.
    """
    sigmas = np.array(skeleton.sigmas, np.float32)[:, None]
    sigmas = sigmas + random.uniform((1, 1)) * (sigmas[skeleton.used].mean() - sigmas)
    unit = ops.reshape(ops.sqrt(area), (-1, 1, 1)) * sigmas
    noise = unit * random.uniform((1, 1), *_JITTER_RANGE) * random.normal((len(skeleton), 2))
    return pose + ops.pad(noise, ((0, 0), (0, 0), (0, 1)))


def with_guesses(pose: Tensor, area: Tensor, random: Random, skeleton: Skeleton) -> Tensor:
    """Scatter the absent joints of some poses around the others, as most estimators place all."""
    points, present = ops.split(pose, [2], axis=2)
    count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)
    middle = ops.sum(present * points, axis=1, keepdims=True) / count
    noise = ops.reshape(ops.sqrt(area), (-1, 1, 1)) * random.normal((len(skeleton), 2))
    used = ops.ones_like(present) * skeleton.used[:, None].astype(np.float32)
    guesses = ops.concatenate([middle + _GUESS_DEVIATION * noise, used], axis=2)
    return choose(random.coin(_GUESSED_SHARE), ops.where(present > 0, pose, guesses), pose)


def frequencies(labelled: Tensor, overlap: Tensor, skeleton: Skeleton) -> Tensor:
    """Return [B, J, types], from the numbers [B] of labelled joints and of neighbours."""
    table = np.array([_FREQUENCIES[kind] for kind in skeleton.kinds], np.float32).T
    n, overlap = ops.reshape(labelled, (-1, 1)), ops.reshape(overlap, (-1, 1))
    is_crowded = ((n <= 10) & (overlap >= 1)) | ((n <= 15) & (overlap >= 3))
    jitter = ops.where(n <= 10, table[0], table[1])
    miss = ops.where(n <= 5, table[2], ops.where(n <= 10, table[3], table[4]))
    inversion = ops.zeros_like(jitter) + table[5]
    swap = ops.where(is_crowded, table[6], table[7])
    return ops.stack([1 - jitter - inversion - swap - miss, jitter, inversion, swap, miss], axis=2)


def _anchors(poses: Tensor, skeleton: Skeleton) -> Tensor:
    """Return [B, J, 2 + 2·neighbours, 3]. An anchor keeps its place even if it is unlabelled."""
    true, estimate, neighbours = ops.split(poses, [1, 2], axis=1)
    base = ops.where(true[..., 2:] > 0, true, estimate)
    is_paired = np.array([[n != other] for n, other in enumerate(skeleton.mirrored)], np.float32)
    own_mirror = is_paired * with_sides_swapped(true, skeleton)
    their_mirrors = is_paired * with_sides_swapped(neighbours, skeleton)
    anchors = ops.concatenate([base, own_mirror, neighbours, their_mirrors], axis=1)
    return ops.transpose(anchors, (0, 2, 1, 3))


def _rings(anchors: int) -> list[Ring]:
    others = [[other for other in range(anchors) if other != own] for own in range(anchors)]
    return [
        Ring(GOOD, 0, (1, 0.85), others[0]),
        Ring(JITTER, 0, (0.85, 0.5), others[0]),
        Ring(INVERSION, 1, (1, 0.5), others[1]),
        *(Ring(SWAP, own, (1, 0.5), [0, 1]) for own in range(2, anchors)),
        *(Ring(MISS, own, (0.5, 0.1), others[own], 0.25 if own else 1) for own in range(anchors)),
    ]


def _radius(similarity: np.ndarray | float) -> np.ndarray:
    """Return the distance at which a joint has this keypoint similarity, in units of σ·√area."""
    return 2 * np.sqrt(-2 * np.log(similarity))
