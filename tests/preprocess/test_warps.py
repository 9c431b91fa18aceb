import numpy as np
import pytest

from ssl_trainers.datasets.poses.skeletons import COCO
from ssl_trainers.preprocess import warps
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.reidentification import heat_maps, heavy_augment, some_of
from ssl_trainers.preprocess.resample import grid_means
from ssl_trainers.preprocess.warps import Warp
from tests.helpers import numpy, tensor

COUNT = 200
CORNERS = np.float32([[-0.5, -0.5, 1], [0.5, -0.5, 1], [0.5, 0.5, 1], [-0.5, 0.5, 1]])


def draws(count=COUNT):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def test_flips_and_windows_move_whole_pixels_and_reach_every_corner():
    image = np.random.default_rng(0).random((9, 6, 2), np.float32)
    random = draws()
    warp = Warp.of(COUNT, warps.flip(random), warps.window(random, (7, 5), (9, 6)))
    results = numpy(warp(tensor(np.tile(image, (COUNT, 1, 1, 1))), (7, 5)))
    options = [
        source[top : top + 7, left : left + 5]
        for source in (image, image[:, ::-1])
        for top in range(3)
        for left in range(2)
    ]
    errors = np.abs(results[:, None] - options).max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 1e-5
    assert len(set(errors.argmin(axis=1))) == 12
    np.testing.assert_array_equal(numpy(warp.mirrors), errors.argmin(axis=1) >= 6)


def test_a_turn_of_an_oblong_image_keeps_lengths_in_pixels():
    linear = numpy(warps.affine(draws(), (64, 16), (1, 1), 30, 0))[:, :2, :2]
    in_pixels = np.diag([64, 16]) @ linear @ np.diag([1 / 64, 1 / 16])
    np.testing.assert_allclose(np.linalg.svd(in_pixels, compute_uv=False), 1, atol=1e-5)
    assert 25 < np.degrees(np.abs(np.arcsin(in_pixels[:, 0, 1]))).max() <= 30


def test_perspective_moves_each_corner_inwards_by_itself():
    moved = CORNERS @ numpy(warps.perspective(draws(), 0.075)).transpose(0, 2, 1)
    inwards = (0.5 - moved[..., :2] / moved[..., 2:] * np.sign(CORNERS[:, :2])).reshape(COUNT, 8)
    assert inwards.min() > -1e-6
    assert inwards.mean(axis=0) == pytest.approx(0.075 / 2 * np.sqrt(2 / np.pi), rel=0.25)
    assert (np.corrcoef(inwards.T) - np.eye(8)).max() < 0.6


def test_any_number_of_changes_is_as_likely():
    chosen = numpy(some_of(draws(4000), 4, most=3))
    assert np.bincount(chosen.sum(axis=1)) / 4000 == pytest.approx([0.25] * 4, abs=0.03)
    assert chosen.mean(axis=0) == pytest.approx([1.5 / 4] * 4, abs=0.03)


@pytest.mark.parametrize("channels", [1, 3])
def test_heat_maps_follow_the_image_and_swap_sides_in_a_mirror(channels):
    images = np.full((32, 48, 32, channels), -1, np.float32)
    images[:, 19:22, 11:14] = 1
    keypoints = np.zeros((32, 17, 3), np.float32)
    keypoints[:, 5] = 20.5 / 48, 12.5 / 32, 1
    x, warp = heavy_augment(tensor(images), draws(32))
    maps, mirrors = numpy(heat_maps(tensor(keypoints), warp, (24, 16))), numpy(warp.mirrors)
    assert 0 < mirrors.sum() < 16
    for image, joints, is_mirrored in zip(numpy(x), maps, mirrors, strict=True):
        joint = COCO.mirrored[5] if is_mirrored else 5
        assert np.flatnonzero(joints.max(axis=(0, 1))).tolist() == [joint]
        spot = np.argwhere(image[..., 0] > (image.max() + image.min()) / 2).mean(axis=0)
        peak = np.unravel_index(joints[..., joint].argmax(), (24, 16))
        assert np.abs(2 * np.array(peak) + 0.5 - spot).max() < 2


def test_grid_means_cover_equal_areas():
    maps = np.random.default_rng(0).random((2, 6, 3, 5), np.float32)
    expected = maps.repeat(2, axis=2).reshape(2, 3, 2, 2, 3, 5).mean(axis=(2, 4))
    np.testing.assert_allclose(
        numpy(grid_means(tensor(maps), (3, 2))), expected.reshape(2, -1), 1e-5
    )
