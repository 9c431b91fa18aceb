"""Each method learns its task on real images, and is scored on others."""

import numpy as np
import pytest

from ssl_trainers import evaluate, train
from tests.helpers import SAMPLE, metrics, state, stripes


@pytest.fixture
def learn(tmp_path):
    def learn(method, **settings):
        train(method, SAMPLE / "train.npz", tmp_path / "run", image_size=16, **settings)
        return evaluate(tmp_path / "run", SAMPLE / "test.npz", tmp_path / "scores")

    return learn


def test_rotation(learn):
    assert learn("rotation", steps=200, width=0.25)["accuracy"] > 0.5  # chance is 0.25


def test_supervised(learn):
    assert learn("supervised", steps=250, width=0.5, learning_rate=0.01)["accuracy"] > 0.6  # 0.1


@pytest.mark.slow
def test_the_autoencoder_and_then_spot_artifacts(learn, tmp_path):
    results = learn("autoencoder", steps=250, width=0.125)
    assert results["mse"] < 0.1  # the mean image scores about 0.27
    autoencoder = (tmp_path / "run").rename(tmp_path / "autoencoder")
    results = learn(
        "spot-artifacts", init=autoencoder, steps=200, width=0.25, head="conv", head_units=32
    )
    assert results["accuracy"] > 0.6  # chance is 0.5
    trained, frozen = state(autoencoder), state(tmp_path / "run")
    for name in (name for name in trained if name.startswith(("backbone/", "decoder/"))):
        np.testing.assert_array_equal(frozen[name.replace("backbone/", "encoder/")], trained[name])


@pytest.mark.slow
def test_lci(learn, tmp_path):
    results = learn("lci", steps=250, width=0.25, batch_size=8, inpainter_width=0.1)
    assert results["accuracy"] > 0.3  # chance is 0.17
    assert results["accuracy_rot"] > 0.25
    first, *_, last = metrics(tmp_path / "run")
    assert last["losses/loss_ae_orig"] < first["losses/loss_ae_orig"] / 2


@pytest.mark.slow
def test_the_autoencoder_overfits_one_batch(tmp_path):
    np.savez(tmp_path / "batch.npz", images=stripes(4, seed=0)[0])
    settings = {
        "steps": 250,
        "width": 0.125,
        "batch_size": 4,
        "learning_rate": 0.01,
        "mirror": False,
    }
    train("autoencoder", tmp_path / "batch.npz", tmp_path / "run", **settings)
    first, *_, last = (line["losses/ae_loss"] for line in metrics(tmp_path / "run"))
    assert last < first / 10


@pytest.mark.parametrize(
    ("method", "model", "shape", "settings"),
    [
        ("rotation", "alexnet", (32, 40, 1), {"all_turns": False}),
        ("autoencoder", "resnet18", (16, 24, 5), {}),
        ("supervised", "resnet50", (32, 32, 3), {"resnet_variant": "torchvision"}),
    ],
)
@pytest.mark.slow
def test_other_backbones_shapes_and_channels(tmp_path, method, model, shape, settings):
    images = np.random.default_rng(0).integers(0, 2**16, (6, *shape), np.uint16)
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(6) % 2)
    tiny = {"steps": 1, "width": 1 / 16, "batch_size": 4, "image_size": shape[:2]}
    results = train(method, tmp_path / "data.npz", tmp_path / "run", model=model, **tiny | settings)
    assert np.isfinite(results["loss"])
