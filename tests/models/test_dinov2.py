"""tests/stored/dinov2.npy is from transformers, by benchmarks/import_check.py --store."""

import numpy as np
import pytest

from benchmarks.slim_weights import seeded_images
from ssl_trainers import features, train
from ssl_trainers.core.state.run_folder import RunFolder
from tests.helpers import ROOT, state, weights_or_skip

NAME = "facebook/dinov2-small"


def test_its_features_are_those_of_transformers():
    expected = np.load(ROOT / "tests/stored/dinov2.npy")
    found = features(weights_or_skip(NAME), seeded_images(70, 56), image_size=(70, 56))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
def test_pretraining_continues_from_it_gently_on_any_channels(measurements, tmp_path):
    given = {"init": weights_or_skip(NAME), "image_size": 28, "view_scale": 1, "views": 2}
    train("simclr", measurements / "val", tmp_path, steps=2, batch_size=4, **given)
    assert RunFolder(tmp_path).read().settings["learning_rate"] == 2e-5
    before, after = (state(tmp_path, step)["backbone/patches/conv/kernel"] for step in (0, 2))
    assert before.shape == (14, 14, 5, 384)
    assert 0 < np.abs(after - before).max() < 1e-4
