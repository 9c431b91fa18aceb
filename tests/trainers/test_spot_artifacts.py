import numpy as np
import pytest
from scipy import special

from ssl_trainers import Batch, UserError, train
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.damage import damage, enlarge
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.pretext.spot_artifacts import SpotArtifacts, SpotArtifactsConfig
from tests.helpers import numpy, tensor

COUNT = 4
rng = np.random.default_rng(0)
IMAGES = rng.uniform(-1, 1, (COUNT, 32, 48, 3)).astype("f4")
PLAIN = {"min_crop_area": 1, "mirror": False, "colour_jitter": False}


def random(count=COUNT):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def build(**settings):
    tiny = {"width": 0.1, "autoencoder_width": 0.05, "head_units": 6, "init": "unread"}
    trainer = SpotArtifacts(SpotArtifactsConfig(**tiny | PLAIN | settings), DataInfo(9, 32, 48, 3))
    return trainer, Networks(trainer)


@pytest.fixture(scope="module")
def built():
    return build()


def test_damage_against_a_loop():
    code = rng.normal(size=(2, 3, 5, 4)).astype("f4")
    kept = (rng.random((2, 3, 5, 1)) < 0.3).astype("f4")
    expected = code.copy()
    for n, i, j in zip(*np.nonzero(kept[..., 0] == 0), strict=True):
        expected[n, i, j] = code[n, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].mean(axis=(0, 1))
    np.testing.assert_allclose(numpy(damage(tensor(code), kept)), expected, atol=1e-6)
    large = numpy(enlarge(kept, np.empty((2, 6, 20, 3))))
    np.testing.assert_array_equal(large, kept.repeat(2, axis=1).repeat(4, axis=2))


def test_with_every_cell_kept_the_fake_is_the_real_image():
    pair = build(keep_rate=1)[0].make_pair(tensor(IMAGES), random(), training=True)
    np.testing.assert_array_equal(numpy(pair.fake), numpy(pair.real))


def test_three_tenths_are_kept_and_repairs_leave_them_alone(built):
    trainer, _ = built
    kept = numpy(trainer.make_pair(tensor(IMAGES.repeat(40, 0)), random(160), training=False).kept)
    assert kept.shape == (160, 2, 3, 1)
    assert kept.mean() == pytest.approx(0.3, abs=0.04)
    assert len(trainer.repairs) == 5
    h = rng.normal(size=(160, *trainer.repairs[0].output_shape[1:])).astype("f4")
    changed = (numpy(trainer.repairs[0]([h, kept])) != h).any(axis=-1, keepdims=True)
    np.testing.assert_array_equal(changed, kept == 0)


def test_the_losses_against_their_equations(built):
    trainer, networks = built
    weights = networks.initial_weights(0)
    for name in ("mask_head/logits/kernel", "verdict/logits/kernel"):
        weights[name] *= 100
    with networks.bound_to({name: tensor(value) for name, value in weights.items()}):
        losses = trainer.compute_losses(Batch(tensor(IMAGES), None, random())).losses
        real, fake, kept = map(numpy, trainer.make_pair(tensor(IMAGES), draws := random(), True))
        last = trainer.backbone(np.concatenate([real, fake]), training=True)["conv4"]
        hidden = np.split(numpy(trainer.hidden(last, training=True)), 2)
        logits = trainer.classifier(np.concatenate([draws.dropout(tensor(h), 0.5) for h in hidden]))
        p_kept = special.expit(numpy(trainer.mask_head(last)).astype(float))
    on_real, on_fake = np.split(special.log_softmax(numpy(logits), axis=1), 2)
    targets = np.concatenate([np.ones_like(kept), kept])
    bce = -np.log(np.where(targets, p_kept, 1 - p_kept)).mean()
    error = np.square(fake - IMAGES)[kept[..., 0].repeat(16, 1).repeat(16, 2) == 1].mean()
    expected = {
        "discriminator": -(on_real[:, 1] + on_fake[:, 0]).mean() / 2 + 0.1 * bce,
        "generator": -(on_real[:, 0] + on_fake[:, 1]).mean() / 2 + 30 * error,
    }
    assert {part: float(loss) for part, loss in losses.items()} == pytest.approx(expected, rel=1e-4)


def test_only_a_whole_autoencoder_will_do(built, pretrained):
    trainer, networks = built
    wanted = list(networks.variables)
    stored = {n.replace("encoder/", "backbone/") for n in wanted if n[:7] in ("encoder", "decoder")}
    names = trainer.inherited_names(wanted, stored)
    assert set(names.values()) == stored
    assert not any(name.startswith("backbone/") for name in names)
    assert trainer.inherited_names(wanted, wanted) == {name: name for name in wanted}
    with pytest.raises(UserError, match="whole encoder5 autoencoder"):
        trainer.inherited_names(wanted, RunFolder(pretrained).checkpoint().names)
    with pytest.raises(UserError, match="coarser grid"):
        build(model="alexnet-lrn", autoencoder_model="convnet4")


@pytest.mark.parametrize("model", ["inception-v3", "inception-small"])
def test_maps_that_do_not_line_up_with_the_image_are_refused(data, tmp_path, model):
    with pytest.raises(UserError, match="trims the borders"):
        train("autoencoder", data / "train", tmp_path / "run", model=model)
