import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from ssl_trainers import UserError, resume, train
from ssl_trainers.evaluators.feature_space import illustrate
from ssl_trainers.metrics.geometry import effective_rank, spread
from tests.helpers import CLASSES, in_memory, metrics, pixels_of, stripes
from tests.toys import Line

TINY = {"width": 0.125, "batch_size": 8, "monitor_images": None}


def test_effective_rank_is_the_entropy_of_the_singular_values():
    random = np.random.default_rng(0)
    for features in (random.normal(size=(40, 6)) * np.arange(6), random.normal(size=(5, 30))):
        shares = np.linalg.svd(features, compute_uv=False)
        shares = shares / shares.sum() + 1e-30
        assert effective_rank(features) == pytest.approx(np.exp(-shares @ np.log(shares)), rel=1e-5)
    assert effective_rank(np.eye(7)) == pytest.approx(7)
    assert effective_rank(np.ones((9, 4))) == pytest.approx(1, abs=1e-5)
    assert effective_rank(np.zeros((9, 4))) == 1


def test_spread_runs_from_nothing_to_one():
    assert spread(np.outer([1, 2, 5], [3, 4])) == pytest.approx(0, abs=1e-9)
    assert spread(np.vstack([np.eye(3), -np.eye(3)])) == pytest.approx(1)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("unlabelled") / "images.npz"
    np.savez(path, images=stripes(40, seed=2)[0])
    return path


def test_labelled_data_gives_an_unlabelled_run_a_probe_and_all_the_pictures(
    data, unlabelled, tmp_path
):
    labels = {"labelled_data": data / "train", "val_data": data / "val"}
    results = train("rotation", unlabelled, tmp_path, steps=100, **labels, **TINY)
    assert results["probe/knn_accuracy"] > 0.6  # chance is a third
    assert results["probe/test_images"] == 21
    assert 0 < results["probe_by_labels_per_class/10"] <= 1
    assert 1 < results["features/effective_rank"] < 32
    assert [line["step"] for line in metrics(tmp_path) if "features/spread" in line] == [1, 100]
    assert pixels_of(tmp_path / "images/features-neighbours-0000100.png").shape == (128, 128, 3)
    assert pixels_of(tmp_path / "images/features-tsne-0000100.png").std() > 10
    assert resume(tmp_path, steps=101)["probe/test_images"] == 21


def test_a_lone_labelled_set_is_split_for_the_probe(data, unlabelled, tmp_path):
    results = train("rotation", unlabelled, tmp_path, steps=1, val_data=data / "val", **TINY)
    assert results["probe/test_images"] == 9


class OwnBackbone(Line):
    def build_model(self):
        parts = super().build_model()
        self.backbone = self.line
        return parts


def test_a_backbone_without_features_is_left_alone(unlabelled, tmp_path):
    assert "features/spread" not in train(OwnBackbone, unlabelled, tmp_path, steps=1, **TINY)


def test_labelled_data_without_labels_is_refused(unlabelled, tmp_path):
    with pytest.raises(UserError, match=r"images\.npz has no labels"):
        train("rotation", unlabelled, tmp_path / "run", labelled_data=unlabelled)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_real_collapse_is_reported_once_and_kept(unlabelled, tmp_path, messages):
    only_invariance = {"variance_weight": 0, "covariance_weight": 0, "weight_decay": 0.3}
    results = train("vicreg", unlabelled, tmp_path, steps=200, views=2, **only_invariance, **TINY)
    assert "The features have collapsed" in results["warnings"][0]
    assert messages.text.count("The features have collapsed") == 1


def test_images_with_no_up_leave_rotation_at_chance(tmp_path):
    np.savez(
        tmp_path / "flat.npz", images=np.arange(64, dtype=np.uint8).repeat(256).reshape(-1, 16, 16)
    )
    unwatched = TINY | {"monitor_images": 0}
    results = train("rotation", tmp_path / "flat.npz", tmp_path / "run", steps=200, **unwatched)
    assert ["stays at chance" in warning for warning in results["warnings"]] == [True]
    assert "features/spread" not in results


def test_the_projector_gets_a_row_and_a_thumbnail_for_each_image(tmp_path):
    pixels, labels = stripes(10, seed=0)
    images = in_memory(pixels[:, :8], [f"{CLASSES[n]}\t\n!" for n in labels])
    features = np.random.default_rng(0).normal(size=(10, 4))
    assert illustrate(tmp_path, features, images, step=1) == {}
    config = text_format.Parse((tmp_path / "projector_config.pbtxt").read_text(), ProjectorConfig())
    (files,) = config.embeddings
    np.testing.assert_allclose(np.loadtxt(tmp_path / files.tensor_path), features, rtol=1e-4)
    rows = [line.split("\t") for line in (tmp_path / files.metadata_path).read_text().splitlines()]
    assert rows == [["class", "path"], *([f"{CLASSES[n]} !", str(i)] for i, n in enumerate(labels))]
    assert list(files.sprite.single_image_dim) == [16, 8]
    np.testing.assert_array_equal(
        pixels_of(tmp_path / files.sprite.image_path)[8:16, 16:32], pixels[5, :8]
    )
