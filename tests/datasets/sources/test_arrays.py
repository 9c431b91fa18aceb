import numpy as np
import pytest

from ssl_trainers import UserError
from ssl_trainers.datasets.decode.options import PICTURES
from ssl_trainers.datasets.loading.images import open_images

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 16, 16)).astype(np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(size=None, channels=None, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return open_images(tmp_path / "data.npz", size, channels=channels, reading=PICTURES)

    return read


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS[..., None],
        PIXELS / 255,
        PIXELS * 1.0,
        PIXELS.astype(int),
        PIXELS * np.uint16(257),
    ],
)
def test_every_range_means_the_same(read, images):
    found = read(images=images)
    np.testing.assert_allclose(
        found.take(np.arange(3))[..., 0] / found.white, PIXELS / 255, atol=1e-6
    )
    assert found.classes == ()


def test_labels(read):
    found = read(images=PIXELS, labels=[[10], [9], [-1]])
    assert (found.classes, found.labels.tolist()) == (("9", "10"), [1, 0, -1])
    assert read(images=PIXELS, labels=["b", "a", "b"]).labels.tolist() == [1, 0, 1]
    assert read(images=PIXELS, labels=[1, 1, 0], classes=["z", "y"]).labels.tolist() == [0, 0, 1]


def test_classes_that_differ_only_in_case_are_pointed_out(read, messages):
    assert read(images=PIXELS, labels=["cat", "Cat", "dog"]).classes == ("Cat", "cat", "dog")
    assert "letter case, yet count as classes: Cat, cat." in messages.text


def test_size_and_channels_follow_the_run(read):
    found = read((8, 12), 3, images=np.full((2, 20, 20), 300, np.uint16)).take(np.arange(2))
    assert found.shape == (2, 8, 12, 3)
    assert (found == 300).all()
    assert read(images=np.zeros((2, 16, 16, 5), np.uint8)).info().channels == 5
    with pytest.raises(UserError, match="5 channels"):
        read(None, 3, images=np.zeros((2, 16, 16, 5), np.uint8))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS}, "holds x"),
        ({"images": PIXELS[0]}, "has shape"),
        ({"images": PIXELS[:0]}, "has shape"),
        ({"images": PIXELS[None]}, "channels-first"),
        ({"images": PIXELS - 100.0}, "black and white are unknown"),
        ({"images": PIXELS * np.nan}, "finite"),
        ({"images": PIXELS, "labels": np.eye(3)}, "one number or name per image"),
        ({"images": PIXELS, "labels": [0.5, 1, 2]}, "whole numbers"),
        ({"images": np.array([{}, {}])}, "cannot be read"),
    ],
)
def test_what_is_wrong_is_named(read, arrays, message):
    with pytest.raises(UserError, match=message):
        read(**arrays)


@pytest.mark.parametrize(
    ("images", "kind"),
    [
        (PIXELS, "picture"),
        (PIXELS / 255, "picture"),
        (PIXELS * 1.0, "picture"),
        (PIXELS / 2550, "measured"),
        (PIXELS - 100.0, "measured"),
        (PIXELS.astype(np.uint16), "measured"),
        (np.stack([PIXELS] * 4, axis=-1), "measured"),
    ],
)
def test_what_no_picture_would_hold_is_a_measurement(tmp_path, images, kind):
    np.savez(tmp_path / "data.npz", images=images)
    assert open_images(tmp_path / "data.npz").reading.pixels == kind
