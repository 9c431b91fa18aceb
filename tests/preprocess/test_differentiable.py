import numpy as np
import pytest
from PIL import Image

from ssl_trainers.preprocess.differentiable import cut_out, recolour, translate
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import smooth_resize
from tests.helpers import numpy, tensor

COUNT = 300
IMAGES = np.random.default_rng(0).uniform(0.1, 1, (COUNT, 16, 32, 3)).astype("f4")


def random():
    return Random(tensor(np.arange(COUNT, dtype=np.uint32)))


@pytest.mark.parametrize("channels", [1, 3])
def test_recolouring_is_brightness_then_saturation_then_contrast(channels):
    images, draws = IMAGES[..., :channels], random()
    x = images + numpy(draws.uniform((1, 1, 1), -0.5, 0.5))
    for axes, limits in ((3, (0, 2)), ((1, 2, 3), (0.5, 1.5))):
        mean = x.mean(axis=axes, keepdims=True)
        x = mean + (x - mean) * numpy(draws.uniform((1, 1, 1), *limits))
    np.testing.assert_allclose(numpy(recolour(tensor(images), random())), x, atol=1e-5)


def test_translation_reaches_an_eighth_each_way():
    moved, draws = numpy(translate(tensor(IMAGES), random())), random()
    tops, lefts = numpy(draws.integers(0, 4)), numpy(draws.integers(0, 8))
    padded = np.pad(IMAGES, ((0, 0), (2, 2), (4, 4), (0, 0)))
    expected = [x[i : i + 16, j : j + 32] for x, i, j in zip(padded, tops, lefts, strict=True)]
    np.testing.assert_array_equal(moved, expected)


def test_the_hole_is_a_box_of_half_the_sides_that_may_overhang():
    cut = numpy(cut_out(tensor(IMAGES), random()))
    hole = cut[..., 0] == 0
    heights, widths = hole.any(axis=2).sum(axis=1), hole.any(axis=1).sum(axis=1)
    assert (heights.min(), heights.max(), widths.min(), widths.max()) == (4, 8, 8, 16)
    np.testing.assert_array_equal(hole.sum(axis=(1, 2)), heights * widths)
    np.testing.assert_array_equal(cut[~hole], IMAGES[~hole])


@pytest.mark.parametrize("size", [(64, 64), (7, 9), (40, 11), (16, 32)])
def test_smooth_resize_is_pillows(size):
    expected = Image.fromarray(IMAGES[0, ..., 0]).resize(size[::-1], Image.Resampling.BILINEAR)
    found = numpy(smooth_resize(tensor(IMAGES[:2]), size))[0, ..., 0]
    np.testing.assert_allclose(found, np.asarray(expected), atol=1e-5)
