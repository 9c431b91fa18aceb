"""Every command reads images alike, and a run carries on with the examples that it began with."""

import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError, features, resume, train, transfer
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.first_release import reading_as_first_released
from tests.helpers import assert_same_bits, bands, state, stripes, write_folder, write_tiffs


def test_a_run_that_crops_can_be_given_stretched_images(pretrained, tmp_path):
    images, labels = stripes(24, seed=0)
    strips = np.pad(images, ((0, 0), (0, 0), (0, 32), (0, 0)))  # the centre is blank
    squares = [Image.fromarray(one).resize((16, 16), Image.Resampling.BILINEAR) for one in strips]
    np.testing.assert_allclose(
        features(pretrained, strips, stretch=True),
        features(pretrained, np.array(squares)),
        atol=3e-4,  # the two round the pixels differently
    )
    sets = [write_folder(tmp_path / f"half-{n}", strips[n::2], labels[n::2]) for n in (0, 1)]
    cropped, stretched = (
        transfer(pretrained, *sets, tmp_path / str(stretch), mode="knn", stretch=stretch)
        for stretch in (False, True)
    )
    assert stretched["accuracy"] > cropped["accuracy"] == pytest.approx(1 / 3)


def test_a_run_that_skipped_files_with_gaps_carries_on_without_them(tmp_path, messages):
    images = bands(8, seed=0)[0].astype(np.float32)
    images[2, 0, 0] = np.nan
    data, run = write_tiffs(tmp_path / "data", images), tmp_path / "run"
    with reading_as_first_released():
        train("rotation", data, run, steps=2, width=0.125, batch_size=4)
    assert RunFolder(run).read().data.count == 7
    unbroken = state(run)
    RunFolder(run).checkpoint().path.unlink()
    resume(run)
    assert_same_bits(state(run), unbroken)
    assert "carries on with the same examples" in messages.text
    write_tiffs(data, images[:1] + 1)
    with pytest.raises(UserError, match="is not the data"):
        resume(run)
