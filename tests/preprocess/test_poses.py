import numpy as np
import pytest

from ssl_trainers.datasets.poses.skeletons import COCO, Skeleton
from ssl_trainers.preprocess.pose_errors import (
    GOOD,
    INVERSION,
    JITTER,
    MISS,
    SWAP,
    frequencies,
    with_guesses,
    with_jitter,
    with_synthetic_errors,
)
from ssl_trainers.preprocess.poses import heat_maps, random_crop
from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor

AREA = 100.0
SPREAD = np.c_[100 * np.arange(17), np.zeros(17), np.ones(17)].astype(np.float32)
ABSENT = np.zeros_like(SPREAD)
PAIR = Skeleton.parse(
    "l: {kind: arm, sigma: 0.1, mirror: r}\nr: {kind: arm, sigma: 0.1, mirror: l}"
)


def random_for(count):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def spoiled(true, estimate=ABSENT, neighbour=ABSENT, count=3000, skeleton=COCO):
    poses = tensor(np.tile(np.array([true, estimate, neighbour], np.float32), (count, 1, 1, 1)))
    area, overlap = (tensor(np.full(count, v, np.float32)) for v in (AREA, np.any(neighbour)))
    return map(numpy, with_synthetic_errors(poses, area, overlap, random_for(count), skeleton))


def similarity(poses, anchors, skeleton=COCO):
    squared = np.sum(np.square(poses - anchors)[..., :2], axis=-1)
    return np.exp(-squared / (2 * AREA * np.square(2 * np.array(skeleton.sigmas))))


def test_an_isolated_person_gets_the_tables_errors():
    poses, types = spoiled(SPREAD)
    own, mirror = similarity(poses, SPREAD), similarity(poses, SPREAD[list(COCO.mirrored)])
    assert poses[..., 2].all()
    assert SWAP not in types
    assert INVERSION not in types[:, 0]
    bands = {GOOD: (own, 0.85, 1), JITTER: (own, 0.5, 0.85), INVERSION: (mirror, 0.5, 1)}
    for kind, (values, low, high) in (bands | {MISS: (np.maximum(own, mirror), 0.1, 0.5)}).items():
        found = values[types == kind]
        assert (found.min(), found.max()) == pytest.approx((low, high), abs=0.01)
    # Good, jitter, inversion, swap and miss, before those that cannot happen are left out.
    for joint, table in {
        0: (0.86, 0.1, 0, 0, 0.02),
        9: (0.66, 0.15, 0.03, 0, 0.1),
        12: (0.61, 0.2, 0.06, 0, 0.1),
    }.items():
        shares = np.bincount(types[:, joint], minlength=5) / len(types)
        np.testing.assert_allclose(shares, np.array(table) / sum(table), atol=0.025)
    assert np.mean((own > mirror)[:, 1:][types[:, 1:] == MISS]) == pytest.approx(0.8, abs=0.03)


def test_frequencies_follow_the_count_of_joints_and_the_crowd():
    n, overlap = np.array([[5, 6, 10, 11, 15, 16], [0, 1, 0, 2, 3, 3]], np.float32)
    shoulder = numpy(frequencies(tensor(n), tensor(overlap), COCO))[:, 5]
    np.testing.assert_allclose(shoulder[:, JITTER], [0.2, 0.2, 0.2, 0.15, 0.15, 0.15])
    np.testing.assert_allclose(shoulder[:, MISS], [0.2, 0.13, 0.13, 0.05, 0.05, 0.05])
    np.testing.assert_allclose(shoulder[:, SWAP], [0.06, 0.15, 0.06, 0.06, 0.15, 0.06])
    np.testing.assert_allclose(shoulder.sum(axis=1), 1, rtol=1e-6)


def test_an_unlabelled_mirror_joint_is_not_replaced_by_a_neighbours():
    true, neighbour = [[0, 0, 1], [0, 0, 0]], np.array([[50, 0, 1], [90, 0, 1]])
    poses, types = spoiled(true, np.zeros((2, 3)), neighbour, skeleton=PAIR)
    assert INVERSION not in types[:, 0]
    assert np.mean(types[:, 0] == SWAP) == pytest.approx(0.15 / 0.97, abs=0.025)
    swapped = poses[types[:, 0] == SWAP, :1]
    assert (similarity(swapped, neighbour, PAIR).max(axis=1) > 0.499).all()
    assert not poses[:, 1, 2].any()  # it has no estimate either


def test_an_estimate_stands_in_and_close_anchors_keep_their_sides():
    true, estimate = np.array([[0, 0, 1], [0, 0, 0]]), np.array([[70, 70, 1], [1, 0, 1]])
    poses, types = spoiled(true, estimate, np.zeros((2, 3)), skeleton=PAIR)
    x, kind = poses[:, 1, 0], types[:, 1]
    assert poses[..., 2].all()
    assert np.abs(poses[..., :2]).max() < 6
    assert x[np.isin(kind, (GOOD, JITTER))].min() > 0.5 > x[kind == INVERSION].max()


def test_joints_follow_their_pixels_through_the_random_crop():
    points, (rows, columns) = np.array([[10.0, 17, 1], [20, 27, 1]]), np.indices((76, 76))
    margins = 22, 14
    blobs = [
        np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 4) for x, y in points[:, :2] + margins
    ]
    patches = np.tile(np.stack(blobs, axis=-1), (64, 1, 1, 1)).astype(np.float32)
    poses = np.tile(np.array([points, points + np.array([300, 0, 0])], np.float32), (64, 1, 1, 1))
    images, moved, zoom = map(
        numpy, random_crop(tensor(patches), tensor(poses), random_for(64), (48, 32), PAIR)
    )
    mass = images / images.sum(axis=(1, 2), keepdims=True)
    seen = np.einsum("bhwj,ahw->bja", mass, np.indices((48, 32))[::-1])
    straight, swapped = (
        np.abs(moved[:, 0, order, :2] - seen).max(axis=(1, 2)) for order in ([0, 1], [1, 0])
    )
    assert np.minimum(straight, swapped).max() < 0.3
    assert 20 < np.sum(swapped < straight) < 44
    assert moved[:, 0, :, 2].all()
    assert not moved[:, 1, :, 2].any()
    np.testing.assert_allclose(
        np.linalg.norm(np.diff(moved[:, 0, :, :2], axis=1)[:, 0], axis=1) * zoom,
        200**0.5,
        rtol=1e-4,
    )
    assert (zoom.min(), zoom.max()) == pytest.approx((0.7, 1.3))


def test_a_crop_around_a_pose_frames_it_and_shows_its_pixels():
    points, (rows, columns) = np.array([[4.0, 9, 1], [16, 21, 1], [0, 90, 0]]), np.indices((76, 76))
    three = Skeleton.parse("\n".join(f"{name}: {{kind: arm, sigma: 0.1}}" for name in "abc"))
    patches = np.tile(np.dstack([columns - 22, rows - 14]), (64, 1, 1, 1)).astype(np.float32)
    pose = tensor(np.tile(points.astype(np.float32), (64, 1, 1)))
    images, moved, _ = map(
        numpy, random_crop(tensor(patches), pose[:, None], random_for(64), (48, 32), three, pose)
    )
    ends = moved[:, 0, :2, :2]
    np.testing.assert_allclose(ends.mean(axis=1), [[15.5, 23.5]] * 64, atol=1e-3)
    filled = 1.5 * (np.ptp(ends, axis=1) / (32, 48)).max(axis=1)
    assert (filled.min(), filled.max()) == pytest.approx((1.3**-0.5, 0.7**-0.5), abs=1e-3)
    x, y = ends[:, 0].round().astype(int).T
    np.testing.assert_allclose(images[np.arange(64), y, x], [points[0, :2]] * 64, atol=0.7)


def test_jitter_grows_with_the_person_and_guesses_fill_only_absent_joints():
    pose = np.tile(SPREAD * (np.arange(17) < 3)[:, None], (2000, 1, 1)).astype(np.float32)
    given = tensor(pose), tensor(np.full(2000, AREA, np.float32)), random_for(2000), COCO
    noise = numpy(with_jitter(*given)) - pose
    assert not noise[..., 2].any()
    middle = (np.array(COCO.sigmas) + np.mean(COCO.sigmas)) / 2
    expected = 1.5 * AREA**0.5 * middle * (2 / np.pi) ** 0.5
    np.testing.assert_allclose(np.abs(noise[..., :2]).mean(axis=(0, 2)), expected, rtol=0.06)

    guessed = numpy(with_guesses(*given))
    is_filled = guessed[..., 2].all(axis=1)
    assert is_filled.mean() == pytest.approx(0.3, abs=0.04)
    np.testing.assert_array_equal(guessed[:, :3], pose[:, :3])
    np.testing.assert_array_equal(guessed[~is_filled], pose[~is_filled])
    assert guessed[is_filled, 3:, :2].mean(axis=(0, 1)) == pytest.approx((100, 0), abs=0.2)


def test_heat_maps_are_gaussians_or_blank():
    maps = numpy(heat_maps(tensor(np.array([[[3.5, 6, 1], [2, 2, 0]]], np.float32)), (12, 8), 2))[0]
    rows, columns = np.indices((12, 8))
    np.testing.assert_allclose(
        maps[..., 0], 2 * np.exp(-((columns - 3.5) ** 2 + (rows - 6) ** 2) / 8) - 1, atol=1e-6
    )
    assert (maps[..., 1] == -1).all()
