"""Masks of any size come from windows, here through a model that needs no network."""

import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.tasks.masks import windows
from ssl_trainers.tasks.masks.task import Masks
from tests.tasks.shapes import scenes

TASK = Masks()


def by_colour(images):
    pixels = images.take(np.arange(len(images))).astype(np.float32)
    return np.stack([np.full(pixels.shape[:-1], 170), pixels[..., 0], pixels[..., 2]], axis=-1)


def opened(root, sizes, **reading):
    masks = []
    for number, size in enumerate(sizes):
        (_, image), (_, mask) = scenes(2, number, size)
        masks.append(mask)
        for folder, array in (("images", image), ("masks", mask)):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(root / folder / f"{number}.png")
    images = open_images(root, (24, 24), reading=ReadOptions(**reading), **TASK.opening)
    return TASK.with_targets(images), masks


@pytest.fixture
def data(tmp_path):
    return opened(tmp_path / "train", [(24, 24)] * 2)[0].info()


@pytest.mark.parametrize("budget", [2**24, 2000])
def test_every_pixel_of_a_large_image_is_predicted_in_its_place(
    tmp_path, data, budget, monkeypatch
):
    monkeypatch.setattr(windows, "_VALUES_AT_ONCE", budget)
    images, masks = opened(tmp_path, [(131, 77), (24, 24), (24, 90)])
    for found, wanted in zip(windows.segment(by_colour, images, data), masks, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_windows_leave_no_seam(tmp_path, data):
    def wrong_at_the_edges(images):
        found = np.pad(np.ones((len(images), 22, 22)), ((0, 0), (1, 1), (1, 1)))
        return np.stack([found, 1 - found, 0 * found], axis=-1)

    (mask,) = windows.segment(wrong_at_the_edges, opened(tmp_path, [(100, 143)])[0], data)
    assert not mask[1:-1, 1:-1].any()


def test_an_image_of_another_shape_is_scored_whole_at_its_own_size(tmp_path, data):
    images, _ = opened(tmp_path, [(20, 34)])
    (confusion,) = TASK.test(by_colour, images, data)
    assert confusion.sum() == 20 * 34
    assert np.trace(confusion) > 0.93 * confusion.sum()
    calls = []
    stretched, _ = opened(tmp_path, [(96, 96)], stretch=True)
    TASK.test(lambda some: calls.append(len(some)) or by_colour(some), stretched, data)
    assert calls == [1]


def test_tiles_get_their_own_parts_of_the_mask(tmp_path):
    examples = TASK.training_examples(opened(tmp_path, [(50, 70), (24, 24)], fit="tile")[0])
    assert len(examples) == 10
    np.testing.assert_array_equal(
        by_colour(examples).argmax(-1), examples.annotations["task/masks"]
    )


def test_written_masks_keep_the_indices_and_replace_only_their_like(tmp_path, data):
    images, masks = opened(tmp_path, [(30, 24)] * 2)
    data.target_info["names"] = ["0", "5", "9"]
    for _ in range(2):
        TASK.write_predictions(tmp_path / "out", by_colour, images, data)
    with Image.open(tmp_path / "out/1.png") as found:
        assert (found.mode, found.size, set(np.array(found).flat)) == ("P", (24, 30), {0, 5, 9})
    with pytest.raises(UserError, match=r"0\.png was not written by 'predict'"):
        TASK.write_predictions(tmp_path / "masks", by_colour, images, data)
    np.testing.assert_array_equal(Image.open(tmp_path / "masks/1.png"), masks[1])
