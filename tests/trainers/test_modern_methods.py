"""SimCLR, BYOL, VICReg, DINO and MAE."""

import numpy as np
import pytest

from ssl_trainers import UserError, train, transfer
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.pretext.mae import MAE, MAEConfig
from tests.helpers import SAMPLE, metrics, numpy, state, tensor

SMALL = {"image_size": 16, "width": 0.25, "batch_size": 32, "steps": 150}
VIEWS = {
    "views": 2,
    "width": 0.5,  # at 0.25, the gain is no larger than its interval
    "projector": [128, 128],
    "min_crop_area": 0.6,
    "steps": 500,
    "precision": "float32",
}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("simclr", VIEWS),
        pytest.param("vicreg", VIEWS, marks=pytest.mark.slow),
        pytest.param("byol", VIEWS | {"predictor_units": 64}, marks=pytest.mark.slow),
        pytest.param("dino", VIEWS | {"prototypes": 64}, marks=pytest.mark.slow),
        pytest.param("barlow", VIEWS, marks=pytest.mark.slow),
        pytest.param("simsiam", VIEWS, marks=pytest.mark.slow),
        pytest.param("moco", VIEWS | {"predictor_units": 64}, marks=pytest.mark.slow),
        pytest.param("swav", VIEWS | {"prototypes": 32}, marks=pytest.mark.slow),
        ("mae", {"vit_patch": 4, "decoder_width": 1}),
    ],
)
def test_its_features_beat_the_random_start_on_real_images(tmp_path, method, settings):
    run, sets = tmp_path / "run", (SAMPLE / "train.npz", SAMPLE / "test.npz")
    assert train(method, sets[0], run, **SMALL | settings)["warnings"] == []
    results = transfer(
        run, *sets, tmp_path / "probe", mode="knn", neighbours=5, labels_per_class=100
    )
    assert results["gain_interval"][0] > 0


@pytest.mark.slow
def test_dino_with_local_views_on_a_transformer_in_bfloat16_on_oblong_five_channel_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 2**16, (8, 24, 32, 5), np.uint16)
    np.savez(tmp_path / "data.npz", images=images)
    results = train(
        "dino",
        tmp_path / "data.npz",
        tmp_path / "run",
        val_data=tmp_path / "data.npz",
        **{"model": "vit4", "width": 0.125, "image_size": (24, 32), "precision": "bfloat16"},
        **{"local_views": 2, "blur": 0.5, "solarize": 0.2, "optimizer": "larc"},
        **{"steps": 2, "batch_size": 4, "projector": [8], "prototypes": 8, "monitor_images": 0},
    )
    assert 0 < results["teacher/entropy"] < np.log(8) < 2 * results["loss"]
    assert 0 <= results["validation"]["accuracy"] <= 1
    assert state(tmp_path / "run")["prototypes/moving_centre"].any()
    assert len(metrics(tmp_path / "run")) == 2


def test_mae_hides_its_share_and_its_encoder_sees_none_of_it():
    data = DataInfo(4, 16, 24, 3)
    trainer = MAE(MAEConfig(width=0.125, vit_patch=4).resolved(data), data)
    Networks(trainer)

    def paint(images):
        prediction = trainer.predict(tensor(images), Random(tensor(np.arange(4, dtype=np.uint32))))
        return numpy(prediction.predicted), numpy(prediction.hidden)

    images = np.random.default_rng(0).uniform(-1, 1, (4, 16, 24, 3)).astype(np.float32)
    predicted, hidden = paint(images)
    assert hidden.sum(axis=(1, 2)).tolist() == [18] * 4
    assert len(np.unique(hidden, axis=0)) == 4
    mask = hidden.repeat(4, axis=1).repeat(4, axis=2)[..., None]
    np.testing.assert_array_equal(paint(images * (1 - mask))[0], predicted)
    assert np.abs(paint(images * mask)[0] - predicted).max() > 0.01


@pytest.mark.parametrize(
    ("method", "settings", "complaint"),
    [
        ("mae", {"model": "resnet18"}, "--model takes one of vit4, vit12"),
        ("mae", {"vit_patch": 16}, "leaves 0 of 1 patches"),
        ("ijepa", {"model": "resnet18"}, "--model takes one of vit4, vit12"),
        ("ijepa", {"min_target_area": 0.3}, "--min-target-area is above"),
        ("autoencoder", {"model": "vit4", "vit_patch": 3}, "a power of two"),
        ("simclr", {"batch_size": 4, "accumulate": 4}, "a pass has one"),
        ("byol", {"min_crop_area": 0.9, "max_crop_area": 0.5}, "--min-crop-area is above"),
        ("vicreg", {"projector": []}, "--projector is empty"),
    ],
)
def test_what_cannot_work_is_refused(data, tmp_path, method, settings, complaint):
    with pytest.raises(UserError, match=complaint):
        train(method, data / "train", tmp_path / "run", **settings)
