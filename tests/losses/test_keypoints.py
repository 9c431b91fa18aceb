import itertools

import numpy as np
import pytest

from ssl_trainers.losses.keypoints import keypoint_similarity, locate, pose_losses, target_maps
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
