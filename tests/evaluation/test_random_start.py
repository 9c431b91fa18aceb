from dataclasses import replace

import numpy as np
import pytest

from ssl_trainers import train, transfer
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.trainers.runs.stored import StoredRun
from tests.helpers import SAMPLE, state

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


def test_its_statistics_are_those_of_the_images(pretrained, data):
    source = StoredRun(pretrained, Compute(), None)
    run, images = source.load(), source.open_data(data / "train", None)
    weights = RandomStarts(run, images)(seed=3)
    x = np.pad(images.take(np.arange(len(images))) / 127.5 - 1, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
    first = np.einsum("nhwcij,ijco->nhwo", windows, weights["backbone/conv1/conv/kernel"])
    for name, wanted in (("mean", first.mean((0, 1, 2))), ("variance", first.var((0, 1, 2)))):
        found = weights[f"backbone/conv1/norm/moving_{name}"]
        np.testing.assert_allclose(found, wanted, rtol=0.03, atol=1e-3)
    # The last layer is a ReLU of values with a variance of one.
    features = replace(run, weights=weights).features(images)
    assert 0.3 < features.mean() < 0.5
    fresh = run.networks.initial_weights(3)
    assert all(np.array_equal(weights[n], fresh[n]) for n in fresh if "moving_" not in n)


def test_a_run_that_learned_nothing_gains_nothing(tmp_path):
    known, tested = SAMPLE / "train.npz", SAMPLE / "test.npz"
    settings = {"learning_rate": 1e-12, "steps": 300, "width": 0.25, "batch_size": 16}
    # Without augmentation, the run's statistics are those of the images as they are.
    plain = {"min_crop_area": 1, "colour_jitter": False, "mirror": False, "monitor_images": 0}
    train("supervised", known, tmp_path / "run", **settings | plain)
    results = transfer(tmp_path / "run", known, tested, tmp_path / "out", labels_per_class=5)
    assert abs(results["gain"]) < 0.02


@pytest.mark.parametrize("protocol", [{"augment": True}, {"mode": "finetune", "train_layers": 1}])
def test_frozen_layers_of_a_trained_baseline_have_them_too(protocol, pretrained, data, tmp_path):
    short = {"steps": 1, "batch_size": 8, "learning_rates": [0.01]}
    transfer(pretrained, data / "train", data / "val", tmp_path, **protocol | short)
    source = StoredRun(pretrained, Compute(), None)
    wanted = RandomStarts(source.load(), source.open_data(data / "train", None))(seed=0)
    name = "backbone/conv2/norm/moving_variance"
    np.testing.assert_allclose(state(tmp_path / "baseline")[name], wanted[name], rtol=1e-5)
    assert wanted[name].max() < 0.9  # it starts at one
