"""The fixed first layer of `dctnet` whitens, and stays as it is."""

import keras
import numpy as np
import pytest

from ssl_trainers import export, features, models, train
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.backbones.dctnet import dct_filters
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.trainers.joint_embedding.vicreg import VICRegConfig
from tests.helpers import SAMPLE, numpy, state, stripes, tensor


@pytest.mark.parametrize(("channels", "count"), [(1, 36), (3, 48), (13, 48)])
def test_the_filters_are_orthonormal_and_see_the_level_of_every_channel(channels, count):
    filters = dct_filters(6, channels, 48)
    matrix = filters.reshape(-1, count)
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(count), atol=1e-5)
    assert np.linalg.matrix_rank(filters.sum(axis=(0, 1)), tol=1e-3) == channels


def test_the_filters_decorrelate_real_patches():
    patches = np.load(SAMPLE / "train.npz")["images"][:1000, 11:17, 11:17].reshape(1000, 36)

    def correlation(columns):
        return np.abs(np.corrcoef(columns.T)[np.triu_indices(36, 1)]).mean()

    assert correlation(patches @ dct_filters(6, 1, 36).reshape(36, 36)) < correlation(patches) / 5


def test_a_flat_image_of_odd_sides_has_no_edge_at_its_border():
    maps = models.backbone(Architecture("dctnet", 0.25), 5)(tensor(np.ones((1, 9, 17, 5), "f4")))
    first, last = numpy(maps["conv1"]), numpy(maps["conv4"])
    assert (first.shape[1:3], last.shape[1:3]) == ((5, 9), (2, 3))
    assert np.ptp(first, axis=(1, 2)).max() < 1e-4 < first.max()
    rms = np.sqrt(np.mean(last**2, axis=(1, 2)))
    np.testing.assert_allclose(numpy(maps["features"]), rms, atol=1.1e-3)


def test_the_fine_maps_line_up_with_the_image_and_only_their_own_cells_are_pooled():
    network = models.backbone(Architecture("dctnet-fine", 0.25), 3)
    images = np.zeros((2, 48, 64, 3), np.float32)
    images[1, 20:24, 40:44] = 1
    maps = network(tensor(images))
    last = numpy(maps["conv4"])
    assert numpy(maps["conv3"]).shape[1:3] == last.shape[1:3] == (12, 16)
    changed = np.argwhere(np.abs(last[1] - last[0]).max(axis=-1) > 1e-6)
    np.testing.assert_allclose(changed.mean(axis=0), (5, 10), atol=0.5)
    rms = np.sqrt(np.mean(last[:, 1:-1, 1:-1] ** 2, axis=(1, 2)) + 1e-6)
    np.testing.assert_allclose(numpy(maps["features"]), rms, atol=1e-5)
    assert np.isfinite(numpy(network(tensor(images[:, :8, :8]))["features"])).all()


@pytest.mark.parametrize(
    ("side", "given", "view"),
    [
        (32, {}, 16),
        (48, {}, 20),
        (128, {}, 40),
        (64, {"view_scale": 1}, 64),
        (64, {"model": "dctnet"}, 32),
    ],
)
def test_vicreg_gives_the_fine_backbone_small_views(side, given, view):
    config = VICRegConfig(**given).resolved(DataInfo(100, side, side, channels=3))
    assert round(config.view_scale * side) == view


def test_the_command_of_a_released_vicreg_run_resumes_it_with_its_settings(tmp_path):
    images, run = stripes(8, seed=0, side=48)[0], tmp_path / "run"
    given = {"width": 0.125, "steps": 1, "monitor_images": 0, "projector": [8]}
    former = {"model": "convnet4", "batch_size": 64, "schedule": "cosine", "view_scale": 0.5}
    train("vicreg", images, run, **given, **former)
    stored = RunFolder(run).read().settings
    train("vicreg", images, run, **given)
    assert RunFolder(run).read().settings == stored


def test_training_leaves_the_filters_and_the_export_gives_the_same_features(tmp_path):
    images, run = stripes(8, seed=0)[0], tmp_path / "run"
    train("vicreg", images, run, width=0.125, steps=2, batch_size=4, monitor_images=0)
    first, last = state(run, 0), state(run, 2)
    moved = {name for name in first if not np.array_equal(first[name], last[name])}
    assert "backbone/conv2/conv/kernel" in moved
    assert "backbone/conv1/conv/kernel" in first.keys() - moved
    export(run, out=tmp_path / "net.keras")
    exported = keras.saving.load_model(tmp_path / "net.keras")(images.astype(np.float32))
    np.testing.assert_allclose(numpy(exported), features(run, images), atol=1e-4)
