import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ssl_trainers.core.logs.montage import filter_montage, image_montage
from tests.helpers import metrics


def test_images_land_row_by_row_and_blanks_fill_the_rest():
    images = np.arange(1, 6)[:, None, None, None] * np.ones((5, 2, 3, 1))
    montage = image_montage(images, 2, 3)
    assert montage.shape == (4, 9, 1)
    assert montage[::2, ::3, 0].tolist() == [[1, 2, 3], [4, 5, 0]]


def test_filters_land_column_by_column_each_stretched_and_framed():
    kernel = np.zeros((11, 11, 3, 96))
    kernel[0, 1, 0, 7] = 1e-3
    montage = filter_montage(kernel, 6, 16)
    assert (montage.shape, montage.dtype) == ((78, 208, 3), np.uint8)
    tiles = montage.reshape(6, 13, 16, 13, 3)
    assert (tiles[:, [0, -1]] == 255).all()
    assert (tiles[:, :, :, [0, -1]] == 255).all()
    assert np.argwhere(tiles[:, 1:-1, :, 1:-1]).tolist() == [[1, 0, 1, 1, 0]]


def test_the_filters_of_a_diverged_run_are_black():
    kernel = np.tile([np.nan, np.inf], (3, 3, 3, 1))
    with np.errstate(invalid="raise"):
        assert np.array_equal(
            filter_montage(kernel, 1, 2), filter_montage(np.zeros_like(kernel), 1, 2)
        )


def test_tensorboard_reads_what_a_run_wrote(pretrained):
    board = EventAccumulator(str(pretrained / "tensorboard")).Reload()
    tags = board.Tags()
    assert {"learning_rate", "lr_decay_mult", "losses/SCE"} <= set(tags["scalars"])
    assert {"imgs/rotated", "weights/conv_1"} <= set(tags["images"])
    kernel = "backbone/conv1/conv/kernel"
    assert {kernel, f"gradients/{kernel}", "activations/conv4"} <= set(tags["histograms"])
    logged = [(line["step"], line["loss"]) for line in metrics(pretrained)]
    assert [(event.step, event.value) for event in board.Scalars("loss")] == logged
    assert Image.open(pretrained / "images" / "imgs-rotated-0000004.png").width % 8 == 0
