import colorsys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

from ssl_trainers.preprocess import augment, resample, transformations, views
from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor

rng = np.random.default_rng(0)
IMAGES = rng.uniform(-1, 1, (3, 20, 24, 2)).astype("f4")
SQUARES = IMAGES[:, :, :20]
CORNERS = np.array([[0, 0], [3, 7], [12, 18]], "i4")
POINTS = rng.uniform(0, 19, (3, 16, 2)).astype("f4")


def keys(count=3):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def test_crop_and_paste():
    patches = numpy(resample.crop(tensor(IMAGES), tensor(CORNERS), (8, 6)))
    expected = IMAGES.copy()
    for image, patch, (top, left) in zip(expected, patches, CORNERS, strict=True):
        np.testing.assert_array_equal(patch, image[top : top + 8, left : left + 6])
        image[top : top + 8, left : left + 6] = 5
    for patch, result in ((patches, IMAGES), (0 * patches + 5, expected)):
        np.testing.assert_array_equal(
            resample.paste(tensor(IMAGES), tensor(patch), CORNERS), result
        )


def test_a_compiled_random_crop_equals_the_eager_one(engine):
    """The batch is as long as the crop, so that a lost axis would broadcast without an error."""

    def cropped(_, inputs):
        return {"x": augment.random_crop(inputs["x"], Random(inputs["keys"]), (3, 3))}

    inputs = {"x": IMAGES, "keys": np.arange(3, dtype=np.uint32)}
    eager = augment.random_crop(tensor(IMAGES), keys(), (3, 3))
    np.testing.assert_array_equal(engine.inference(cropped)({})(inputs)["x"], eager)


@pytest.mark.parametrize("method", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_crop_and_resize_agrees_with_pillow(method):
    corners, extents = np.float32([[1.5, 0]] * 3), np.float32([[10, 17.25]] * 3)
    cubic = np.full(3, method == Image.Resampling.BICUBIC)
    found = numpy(resample.crop_and_resize(tensor(IMAGES), corners, extents, (20, 24), cubic))
    expected = Image.fromarray(IMAGES[1, ..., 0]).resize((24, 20), method, (0, 1.5, 17.25, 11.5))
    np.testing.assert_allclose(found[1, ..., 0], expected, atol=1e-4)


def test_random_crops_have_the_asked_area_and_aspect():
    ramps = np.broadcast_to(resample.pixel_grid((40, 40)) / 40, (500, 40, 40, 2))
    crops = numpy(augment.inception_crop(tensor(ramps), keys(500), 0.333, (40, 40)))
    height, width = ((crops[:, 35, 35] - crops[:, 5, 5]) * 40 / 30).T
    assert [(height * width).min(), (height * width).max()] == pytest.approx([0.333, 1], abs=0.02)
    assert [(width / height).min(), (width / height).max()] == pytest.approx([0.75, 1.33], abs=0.02)


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_saturation_agrees_with_hsv(factor):
    colours = np.concatenate([rng.random((50, 3)), np.zeros((1, 3)), np.ones((1, 3))])
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours]
    expected = [colorsys.hsv_to_rgb(h, min(1, s * factor), v) for h, s, v in hsv]
    found = numpy(augment.saturate(tensor(np.float32(2 * colours - 1)[None, None]), factor))[0, 0]
    np.testing.assert_allclose((found + 1) / 2, expected, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_brightness_moves_by_at_most_32_levels(channels):
    shifts = numpy(
        augment.inception_jitter(tensor(np.zeros((300, 1, 1, channels), "f4")), keys(300))
    )
    assert [shifts.min() * 127.5, shifts.max() * 127.5] == pytest.approx([-32, 32], abs=1)


def test_quarter_turns_are_anticlockwise():
    images = np.concatenate([SQUARES, SQUARES[:1]])
    found = numpy(transformations.turn_each(tensor(images), tensor(np.arange(4, dtype="i4"))))
    for turns, image in enumerate(images):
        np.testing.assert_array_equal(found[turns], np.rot90(image, turns))
        np.testing.assert_array_equal(
            transformations.quarter_turn(tensor(images), turns), np.rot90(images, turns, (1, 2))
        )


def test_tilting_agrees_with_scipy():
    angles, corners = np.float32([0, 0.2, -0.2]), np.int32([[0, 0], [0, 1], [4, 4]])
    found = numpy(transformations.tilt_and_crop(tensor(SQUARES), angles, corners, 16))
    for image, angle, (top, left), result in zip(SQUARES, angles, corners, found, strict=True):
        tilted = ndimage.rotate(
            image, np.degrees(angle), reshape=False, order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(result, tilted[top : top + 16, left : left + 16], atol=1e-4)


def warp(shifts):
    return numpy(transformations.thin_plate_warp(tensor(IMAGES), tensor(POINTS), tensor(shifts)))


def test_no_shift_is_the_identity_and_a_common_one_a_translation():
    np.testing.assert_allclose(warp(0 * POINTS), IMAGES, atol=1e-6)
    moved = warp(0 * POINTS + np.float32([2, -1]))
    np.testing.assert_allclose(moved[:, 2:, :-1], IMAGES[:, :-2, 1:], atol=1e-3)


def test_the_warp_agrees_with_scipys_spline():
    shifts = rng.uniform(-1.2, 1.2, POINTS.shape).astype("f4")
    grid = resample.pixel_grid((20, 24)).reshape(-1, 2)
    for image, points, shift, found in zip(IMAGES, POINTS, shifts, warp(shifts), strict=True):
        sources = grid - RBFInterpolator(points + shift, shift, kernel="thin_plate_spline")(grid)
        expected = ndimage.map_coordinates(image[..., 0], sources.T, order=1, mode="nearest")
        np.testing.assert_allclose(found[..., 0].ravel(), expected, atol=0.02)


def test_coinciding_points_leave_the_warp_finite():
    points = tensor(np.repeat(POINTS[:, :8], 2, axis=1))
    found = transformations.thin_plate_warp(tensor(IMAGES), points, 0 * points + 1)
    assert np.isfinite(numpy(found)).all()


def test_erasing_keeps_the_border_and_ignores_the_centre():
    altered = SQUARES.copy()
    altered[:, 3:-3, 3:-3] = 9
    first, second = (
        numpy(transformations.erase_centre(tensor(x), keys(), 3)) for x in (SQUARES, altered)
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[altered != 9], SQUARES[altered != 9])
    assert first[altered == 9].std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("size", [(20, 24), (17, 19)])
def test_ten_crops_of_a_mirrored_image_are_the_same_ten(size):
    image = IMAGES[:1, : size[0], : size[1]]
    ten = views.fixed_views(size, 0.8, ten_crop=True)
    crops = [{view.cut(x).tobytes() for view in ten} for x in (image, image[:, :, ::-1])]
    assert len(crops[0]) == 10
    assert crops[0] == crops[1]
