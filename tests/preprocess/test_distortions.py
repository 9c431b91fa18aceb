import numpy as np
import pytest
from PIL import Image

from ssl_trainers.preprocess.distortions import colour_jitter, random_resized_crop, random_solarize
from ssl_trainers.preprocess.patches import patchify, unpatchify
from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor


def random(count):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.3, 0.3, shape).astype(np.float32)


def test_a_whole_box_is_pillows_resize_or_its_mirror_image():
    image = noise(24, 32)
    expected = np.asarray(Image.fromarray(image).resize((12, 10), Image.Resampling.BILINEAR))
    copies = np.tile(image[..., None], (40, 1, 1, 1))
    views = numpy(
        random_resized_crop(tensor(copies), random(40), (10, 12), (1.0, 1.0), mirror=True)
    )[..., 0]
    plain, mirrored = (
        np.abs(views - wanted).max(axis=(1, 2)) < 1e-5 for wanted in (expected, expected[:, ::-1])
    )
    assert (plain ^ mirrored).all()
    assert 10 < mirrored.sum() < 30


def test_boxes_keep_to_their_areas_and_reach_every_side():
    places = np.tile(np.moveaxis(np.indices((64, 64), np.float32), 0, -1), (300, 1, 1, 1))
    views = numpy(
        random_resized_crop(tensor(places), random(300), (32, 32), (0.2, 0.5), mirror=False)
    )
    sides = (views[:, -2, -2] - views[:, 1, 1]) * 32 / 29 / 64
    areas, aspects = sides.prod(axis=1), sides[:, 0] / sides[:, 1]
    assert (areas.min(), areas.max()) == pytest.approx((0.2, 0.5), abs=0.015)
    assert (aspects.min(), aspects.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.03)
    assert views.min(axis=(0, 1, 2)).max() < 1
    assert views.max(axis=(0, 1, 2)).min() > 62


def test_blur_smooths_its_share_of_the_views_and_leaves_the_rest():
    images = noise(40, 224, 224, 1)
    views = random_resized_crop(
        tensor(images), random(40), (224, 224), (1, 1), mirror=False, blur=0.5
    )
    kept = numpy(views).std(axis=(1, 2, 3)) / images.std(axis=(1, 2, 3))
    assert 10 < np.sum(kept > 0.999) < 30
    assert kept.min() == pytest.approx(1 / (2 * np.sqrt(np.pi) * 2), abs=0.03)  # σ = 2 px


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_colours_change_in_four_of_five_views_for_any_channels(channels):
    images = noise(200, 4, 6, channels)
    same = numpy(colour_jitter(tensor(images), random(200), strength=0, grey=0))
    np.testing.assert_allclose(same, images, atol=1e-6)
    views = numpy(colour_jitter(tensor(images), random(200), strength=1, grey=0))
    assert np.mean(np.abs(views - images).max(axis=(1, 2, 3)) > 1e-5) == pytest.approx(0.8, abs=0.1)
    assert np.abs(views).max() <= 1


def test_grey_is_the_luma_and_grey_pictures_get_no_tint():
    images = noise(50, 4, 4, 3)
    grey = numpy(colour_jitter(tensor(images), random(50), strength=0, grey=1))
    np.testing.assert_allclose(
        grey, (images @ [0.299, 0.587, 0.114])[..., None].repeat(3, -1), atol=1e-6
    )
    views = numpy(colour_jitter(tensor(grey), random(50), strength=1, grey=0))
    assert np.ptp(views, axis=-1).max() < 1e-5


def test_solarizing_inverts_what_is_bright():
    images = np.float32([-1, -0.5, 0.25, 1]).reshape(1, 2, 2, 1)
    assert numpy(random_solarize(tensor(images), random(1), 1.0)).ravel().tolist() == [
        -1,
        -0.5,
        -0.25,
        -1,
    ]


def test_patches_are_cut_in_order_filled_at_the_edge_and_put_back():
    images = noise(2, 8, 10, 3)
    patches = patchify(tensor(images), 4)
    assert patches.shape == (2, 2, 3, 48)
    np.testing.assert_array_equal(numpy(patches)[1, 1, 0], images[1, 4:, :4].ravel())
    filled = np.pad(images, ((0, 0), (0, 0), (0, 2), (0, 0)))
    np.testing.assert_array_equal(numpy(unpatchify(patches, 4)), filled)
