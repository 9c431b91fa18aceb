import itertools

import numpy as np
import pytest

from ssl_trainers.losses.keypoints import (
    MOVES_BETWEEN,
    disagreement,
    gate_loss,
    gated,
    keypoint_similarity,
    locate,
    pose_losses,
    target_maps,
)
from tests.helpers import numpy, tensor


def slow_target(x, y, height, width):
    target = np.zeros((height, width))
    for row, column in itertools.product((int(y), int(y) + 1), (int(x), int(x) + 1)):
        if row < height and column < width:
            target[row, column] = (1 - abs(row - y)) * (1 - abs(column - x))
    return target / target.sum()


def test_targets_have_unit_mass_and_their_point_as_expectation():
    cells = np.array([[[1.25, 3.5], [0, 0], [3.7, 5.9], [2, 5.2]]], np.float32)
    maps = numpy(target_maps(tensor(cells), (6, 4)))[0]
    np.testing.assert_allclose(maps, [slow_target(x, y, 6, 4) for x, y in cells[0]], atol=1e-6)
    np.testing.assert_allclose((np.indices((6, 4)) * maps[0]).sum(axis=(1, 2)), (3.5, 1.25))


def test_losses_agree_with_loops_and_ignore_unlabelled_joints():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (3, 6, 4, 5)).astype(np.float32)
    true = np.concatenate(
        [random.uniform(0, (16, 24), (3, 5, 2)), random.random((3, 5, 1)) < 0.6], 2
    )
    expected = np.zeros(2)
    for b, j in itertools.product(range(3), range(5)):
        q, (x, y, v) = (
            np.exp(logits[b, ..., j]) / np.exp(logits[b, ..., j]).sum(),
            true[b, j] / (4, 4, 1),
        )
        row, column = (np.indices((6, 4)) * q).sum(axis=(1, 2))
        expected += (
            v
            * np.array(
                [-np.sum(slow_target(x, y, 6, 4) * np.log(q)), (abs(column - x) + abs(row - y)) / 2]
            )
            / 15
        )

    def losses(values):
        return [float(v) for v in pose_losses(locate(tensor(values)), tensor(true.astype("f4")), 4)]

    assert losses(logits) == pytest.approx(expected, rel=1e-5)
    assert losses(np.where(true[:, None, None, :, 2] > 0, logits, -logits)) == losses(logits)


def test_similarity_is_cocos():
    true = np.array([[[0, 0, 1], [5, 5, 1], [9, 9, 0]]], np.float32)
    pose = np.array([[[3, 4, 1], [5, 5, 0], [0, 0, 1]]], np.float32)
    found = keypoint_similarity(
        tensor(pose), tensor(true), tensor(np.array([400], "f4")), (0.1, 0.2, 0.3)
    )
    assert float(found[0]) == pytest.approx(np.exp(-25 / (2 * 400 * 0.2**2)) / 2)


def test_the_gates_loss_and_evidence_agree_with_loops():
    random, sigmas, area = np.random.default_rng(0), (0.05, 0.1, 0.2), np.array([100, 400], "f4")
    true = np.dstack([random.uniform(1, 11, (2, 3, 2)), [[1, 1, 0], [1, 1, 1]]]).astype("f4")
    pose = true + np.array(
        [[[0, 0, 0], [1, 0, 0], [0, 0, 1]], [[1, 1, -1], [0, 0.5, 0], [2, 0, 0]]], "f4"
    )
    doubts, logits = (
        random.normal(0, 2, shape).astype("f4") for shape in ((2, 3, 1), (2, 6, 4, 3))
    )
    loss, evidence = 0, np.zeros((2, 3, 4))
    for b, j in zip(*np.nonzero(pose[..., 2]), strict=True):
        squared, p = np.sum((pose - true)[b, j, :2] ** 2), 1 / (1 + np.exp(-doubts[b, j, 0]))
        is_right = np.exp(-squared / (2 * area[b] * (2 * sigmas[j]) ** 2)) >= 0.99
        loss -= true[b, j, 2] * np.log(1 - p if is_right else p) / 6
        q, (x, y, _) = np.exp(logits[b, ..., j]) / np.exp(logits[b, ..., j]).sum(), pose[b, j]
        row, column = 4 * (np.indices((6, 4)) * q).sum(axis=(1, 2))
        surprise = -np.sum(slow_target(x / 4, y / 4, 6, 4) * np.log(q))
        measures = np.hypot(column - x, row - y), surprise, -np.sum(q * np.log(q))
        evidence[b, j] = *np.log1p(measures), 1
    found = gate_loss(*map(tensor, (doubts, pose, true, area)), sigmas)
    assert float(found) == pytest.approx(loss, rel=1e-5)
    measured = disagreement(locate(tensor(logits)), tensor(pose), 4)
    np.testing.assert_allclose(numpy(measured), evidence, atol=1e-4)


def test_a_joint_moves_as_far_as_it_is_doubted_and_an_absent_one_always():
    p = np.array([0.01, MOVES_BETWEEN[0] - 0.01, np.mean(MOVES_BETWEEN), 0.99, 0.01], "f4")
    pose = np.array([[[1, 2, 1]] * 4 + [[0, 0, 0]]], "f4")
    found, logits = np.full((1, 5, 2), 6, "f4"), np.log(p / (1 - p))[None, :, None]
    moved = numpy(gated(*map(tensor, (pose, found, logits))))[0]
    np.testing.assert_allclose(moved, [[1, 2], [1, 2], [3.5, 4], [6, 6], [6, 6]], atol=1e-5)
