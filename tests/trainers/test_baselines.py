"""The details by which SimSiam, MoCo, SwAV and I-JEPA differ from their relatives."""

import numpy as np
import pytest

from ssl_trainers import Batch
from ssl_trainers.core.logs.diagnosis import EMBEDDING_SPREAD_TAG
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses.joint_embedding import sinkhorn
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.registry import METHODS
from tests.helpers import numpy, tensor

DATA = DataInfo(4, 16, 24, 3)
IMAGES = np.random.default_rng(0).uniform(-1, 1, (4, 16, 24, 3)).astype(np.float32)
SHALLOW_VIT = {"model": "vit", "width": 1 / 24, "vit_patch": 4, "model_args": {"depth": 1}}


def built(method, **settings):
    config = METHODS[method].config_class.parse({"width": 0.125, **settings})
    networks = Networks(METHODS[method](config.resolved(DATA), DATA))
    for name, value in networks.initial_weights(seed=0).items():
        networks.variables[name].assign(value)
    return networks


def batch_of(images, **fields):
    return Batch(tensor(images), None, Random(tensor(np.arange(4, dtype=np.uint32))), **fields)


def rates(networks, part):
    return [networks.parts[part].schedule(step, 100) for step in (0, 9, 10, 99)]


def test_simsiam_has_a_fixed_rate_for_its_predictor_and_a_norm_on_its_embeddings():
    networks = built("simsiam", warmup=0, predictor_speed=1)
    assert rates(networks, "predictor") == [1, 1, 1, 1]
    assert rates(networks, "encoder")[-1] < 0.01
    assert not [name for name in networks.state_names() if name.startswith("teacher/")]
    features = np.random.default_rng(0).normal(size=(16, 96)).astype(np.float32)
    z = numpy(networks.trainer.projector(tensor(features), training=True))
    np.testing.assert_allclose(z.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(z.std(axis=0), 1, atol=0.02)


@pytest.mark.parametrize(
    ("settings", "frozen"),
    [
        ({"model": "vit4"}, {"kernel", "bias"}),
        (SHALLOW_VIT, {"conv/kernel", "conv/bias"}),
        (SHALLOW_VIT | {"freeze_patches": False}, set()),
    ],
)
def test_moco_freezes_the_patch_projection_and_its_teacher_has_no_predictor(settings, frozen):
    networks = built("moco", **settings)
    untrained = {n for n in networks.variables if n not in networks.trained and "moving" not in n}
    assert untrained == {f"backbone/patches/{name}" for name in frozen}
    followed = {n.split("/")[1] for n in networks.state_names() if n.startswith("teacher/")}
    assert followed == {"backbone", "projector"}


def test_the_prototypes_of_swav_wait_and_then_learn_with_the_rest():
    networks = built("swav", freeze_prototypes=0.1)
    assert rates(networks, "prototypes") == [0, 0, *rates(networks, "encoder")[2:]]
    assert networks.trained_in(networks.parts["prototypes"]) == ["prototypes/kernel"]


def test_swav_balances_its_codes_with_the_newest_images_once_the_queue_starts():
    swav = built("swav", views=2, projector=[8], prototypes=5, queue=6, queue_start=0.5).trainer
    z = np.random.default_rng(0).normal(size=(16, 2, 8)).astype(np.float32)
    steps = [(12, 1.0, 0), (8, 1.0, 4), (4, 0.4, 0), (0, 0.5, 6)]
    for first, progress, queued in steps:
        expected = sinkhorn(swav.head(tensor(z[first : first + 4 + queued])), 0.05, 3)[:4]
        found = swav.codes(tensor(z[first : first + 4]), tensor(np.float32(progress)))
        np.testing.assert_allclose(numpy(found), numpy(expected), atol=1e-5)


def test_the_local_views_of_swav_predict_codes_and_give_none():
    def scalars(local_views):
        swav = built("swav", views=2, local_views=local_views).trainer
        return {k: numpy(v) for k, v in swav.compute_losses(batch_of(IMAGES)).scalars.items()}

    without, with_local = scalars(0), scalars(2)
    assert with_local["codes/entropy"] == pytest.approx(without["codes/entropy"], rel=1e-4)
    assert with_local["losses/swav"] != pytest.approx(without["losses/swav"], rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "patch"), [({}, 4), ({"vit_patch": 2}, 2), ({"model": "vit12"}, 2)]
)
def test_only_the_default_backbone_of_ijepa_gets_larger_patches(settings, patch):
    config = METHODS["ijepa"].config_class.parse(settings).resolved(DATA)
    assert config.vit_patch == config.resolved(DATA).vit_patch == patch


def test_the_encoder_of_ijepa_sees_the_context_and_its_teacher_the_whole_image():
    ijepa = built("ijepa", **SHALLOW_VIT).trainer
    whole = ijepa.predict(tensor(IMAGES), batch_of(IMAGES))
    seen = np.eye(24, dtype=np.float32)[numpy(whole.masks.context)].sum(axis=1).reshape(4, 4, 6, 1)
    context = IMAGES * seen.repeat(4, axis=1).repeat(4, axis=2)
    masked = ijepa.predict(tensor(context), batch_of(context))
    np.testing.assert_array_equal(numpy(masked.maps["block1"]), numpy(whole.maps["block1"]))
    assert np.abs(numpy(masked.s_y - whole.s_y)).max(axis=-1).min() > 1e-3


def test_ijepa_shows_a_collapse_when_its_teacher_tells_only_positions():
    networks = built("ijepa", **SHALLOW_VIT)
    weights = {name: tensor(value) for name, value in networks.initial_weights(seed=0).items()}
    kernel = "backbone/patches/conv/kernel"

    def blind():
        return networks.bound_to(weights | {kernel: 0 * weights[kernel]})

    healthy, collapsed = (
        numpy(networks.trainer.compute_losses(batch).scalars[EMBEDDING_SPREAD_TAG])
        for batch in (batch_of(IMAGES), batch_of(IMAGES, as_teacher=blind))
    )
    assert healthy > 0.5
    assert collapsed < 1e-3
