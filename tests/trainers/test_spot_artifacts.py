import numpy as np
import pytest
from scipy import special

from ssl_trainers import Batch, UserError, models, train
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.migrations import with_former_defaults, with_unstated_settings
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.damage import (
    away_from_seams,
    damage,
    enlarge,
    local_mean,
    quadrant_mask,
    turned,
)
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.pretext.autoencoder import Autoencoder
from ssl_trainers.trainers.pretext.spot_artifacts import SpotArtifacts, SpotArtifactsConfig
from tests.helpers import ROOT, numpy, tensor

COUNT = 4
rng = np.random.default_rng(0)
IMAGES = rng.uniform(-1, 1, (COUNT, 32, 48, 3)).astype("f4")
PAPER = {"damage": "mean", "repair": "paper", "pairs": True, "head": "dense", "mask_weight": 0.1}
PAPER |= {"autoencoder_decoder": "bilinear"}
FROM_INIT = "autoencoder_model", "autoencoder_width"


def random(count=COUNT):
    return Random(tensor(np.arange(count, dtype=np.uint32)))


def build(**settings):
    tiny = {"width": 0.1, "autoencoder_width": 0.05, "head_units": 6, "init": "unread"}
    trainer = SpotArtifacts(
        SpotArtifactsConfig(**tiny | settings, mirror=False), DataInfo(9, 32, 48, 3)
    )
    return trainer, Networks(trainer)


@pytest.fixture(scope="module")
def built():
    return build(**PAPER)


def sensitive_weights(networks):
    """The heads start too near zero, and the default repair at zero, to show a mistake."""
    weights = networks.initial_weights(0)
    for name in ("mask_head/logits/kernel", "verdict/logits/kernel"):
        weights[name] *= 100
    weights["repair0/correction/bias"] += 0.1
    return {name: tensor(value) for name, value in weights.items()}


def test_damage_against_a_loop():
    code = rng.normal(size=(2, 3, 5, 4)).astype("f4")
    kept = (rng.random((2, 3, 5, 1)) < 0.3).astype("f4")
    expected = code.copy()
    for n, i, j in zip(*np.nonzero(kept[..., 0] == 0), strict=True):
        expected[n, i, j] = code[n, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].mean(axis=(0, 1))
    damaged = damage(tensor(code), tensor(kept), local_mean(tensor(code)))
    np.testing.assert_allclose(numpy(damaged), expected, atol=1e-6)
    large = numpy(enlarge(kept, np.empty((2, 6, 20, 3))))
    np.testing.assert_array_equal(large, kept.repeat(2, axis=1).repeat(4, axis=2))


def test_seams_against_a_loop():
    kept = (rng.random((6, 4, 5, 1)) < 0.15).astype("f4")
    expected = np.zeros_like(kept)
    for n, i, j in np.ndindex(6, 4, 5):
        expected[n, i, j] = np.ptp(kept[n, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2]) == 0
    for mask in (kept, 1 - kept):  # so a repair cannot tell which side was dropped
        np.testing.assert_array_equal(numpy(away_from_seams(tensor(mask))), expected)


def test_quadrants_are_dropped_whole_and_every_image_is_turned():
    kept = numpy(quadrant_mask(random(400), 0.3, (3, 4)))
    np.testing.assert_array_equal(kept, kept[:, [0, 0, 2]][:, :, [0, 0, 2, 2]])
    assert kept.mean() == pytest.approx(0.3, abs=0.04)
    square = IMAGES[0, :, :32]
    found = numpy(turned(tensor(np.tile(square, (30, 1, 1, 1))), random(30)))
    turns = [next(k for k in range(4) if (x == np.rot90(square, k)).all()) for x in found]
    assert set(turns) == {1, 2, 3}
    np.testing.assert_array_equal(numpy(turned(tensor(IMAGES), random())), IMAGES[:, ::-1, ::-1])


def test_images_without_an_up_get_the_papers_damage():
    kinds = [SpotArtifactsConfig(init="unread", preset=p).damage_kind for p in ("photo", "no-up")]
    assert kinds == ["turn", "mean"]


def test_with_every_cell_kept_the_fake_is_the_real_image():
    trainer, _ = build(keep_rate=1, **PAPER)
    seen = trainer.examples(tensor(IMAGES), random(), pairs=True, training=True)
    np.testing.assert_array_equal(*np.split(numpy(seen.images), 2))


def test_three_tenths_are_kept_and_repairs_leave_them_alone(built):
    trainer, _ = built
    seen = trainer.examples(tensor(IMAGES.repeat(40, 0)), random(160), pairs=True)
    kept = numpy(seen.kept)[160:]
    assert kept.shape == (160, 2, 3, 1)
    assert kept.mean() == pytest.approx(0.3, abs=0.04)
    assert len(trainer.repairs) == 5
    h = rng.normal(size=(160, *trainer.repairs[0].output_shape[1:])).astype("f4")
    changed = (numpy(trainer.repairs[0]([h, kept])) != h).any(axis=-1, keepdims=True)
    np.testing.assert_array_equal(changed, kept == 0)


def test_a_quarter_is_real_and_an_image_without_seams_is_not_repaired():
    trainer, networks = build(autoencoder_model="convnet4")
    x = IMAGES.repeat(50, 0)
    with networks.bound_to(sensitive_weights(networks)):
        images, y, kept = map(numpy, trainer.examples(tensor(x), random(200), pairs=False))
        upright, upside_down = (
            numpy(trainer.decoder(trainer.encoder(v)["conv4"])) for v in (x, x[:, ::-1, ::-1])
        )
    assert y.mean() == pytest.approx(0.25, abs=0.08)
    assert kept[y == 1].all()
    for rows, expected in ((y == 1, upright), (~kept.any(axis=(1, 2, 3)), upside_down)):
        assert rows.any()
        np.testing.assert_allclose(images[rows], expected[rows], atol=1e-6)


def test_the_papers_losses_against_their_equations(built):
    trainer, networks = built
    with networks.bound_to(sensitive_weights(networks)):
        losses = trainer.compute_losses(Batch(tensor(IMAGES), None, random())).losses
        images, _, masks = map(
            numpy, trainer.examples(tensor(IMAGES), draws := random(), True, True)
        )
        last = trainer.backbone(images, training=True)["conv4"]
        hidden = np.split(numpy(trainer.hidden(last, training=True)), 2)
        logits = trainer.classifier(np.concatenate([draws.dropout(tensor(h), 0.5) for h in hidden]))
        p_kept = special.expit(numpy(trainer.mask_head(last)).astype(float))
    on_real, on_fake = np.split(special.log_softmax(numpy(logits), axis=1), 2)
    fake, kept = images[COUNT:], masks[COUNT:]
    bce = -np.log(np.where(np.concatenate([np.ones_like(kept), kept]), p_kept, 1 - p_kept)).mean()
    error = np.square(fake - IMAGES)[kept[..., 0].repeat(16, 1).repeat(16, 2) == 1].mean()
    expected = {
        "discriminator": -(on_real[:, 1] + on_fake[:, 0]).mean() / 2 + 0.1 * bce,
        "generator": -(on_real[:, 0] + on_fake[:, 1]).mean() / 2 + 30 * error,
    }
    assert {part: float(loss) for part, loss in losses.items()} == pytest.approx(expected, rel=1e-4)


def test_the_default_losses_and_the_repairs_gradient_against_their_equations():
    import tensorflow as tf

    trainer, networks = build(autoencoder_model="convnet4")
    weights, name = sensitive_weights(networks), "repair0/correction/bias"

    def equations(bias):
        with networks.bound_to(weights | {name: tensor(bias)}):
            images, y, kept = map(numpy, trainer.examples(tensor(IMAGES), random(), False, True))
            hidden = trainer.hidden(trainer.backbone(images, training=True)["conv4"], training=True)
            log_p = special.log_softmax(numpy(trainer.classifier(hidden)), axis=1)
            p_kept = special.expit(numpy(trainer.mask_head(hidden)).astype(float))
        bce = -np.log(np.where(kept, p_kept, 1 - p_kept)).mean()
        loss_d = -log_p[np.arange(COUNT), y].mean() + 5 * bce
        error = np.square(images - IMAGES)[kept[..., 0].repeat(8, 1).repeat(8, 2) == 1].mean()
        return loss_d, 30 * error - loss_d

    with tf.GradientTape() as tape, networks.bound_to(weights):
        tape.watch(weights[name])
        losses = trainer.compute_losses(Batch(tensor(IMAGES), None, random())).losses
    bias, gradient = numpy(weights[name]), numpy(tape.gradient(losses["generator"], weights[name]))
    assert float(losses["discriminator"]) == pytest.approx(equations(bias)[0], rel=1e-4)
    slope = np.linalg.norm(gradient)
    step = 1e-3 * gradient / slope
    rise = equations(bias + step)[1] - equations(bias - step)[1]
    assert rise / 2e-3 == pytest.approx(slope, rel=0.2)


def test_a_cell_of_the_subpixel_decoder_paints_its_own_square():
    to_image = models.subpixel_decoder((2, 3, 4), 4, 3, 0.01).get_layer("to_image")
    x = rng.normal(size=(1, *to_image.input_shape[1:])).astype("f4")
    cells, image = numpy(to_image.layers[0](x))[0], numpy(to_image(x))[0]
    for i, j in np.ndindex(2, 3):
        square = image[4 * i : 4 * i + 4, 4 * j : 4 * j + 4]
        np.testing.assert_array_equal(square.ravel(), cells[i, j])


def test_runs_from_before_these_settings_keep_the_papers_form():
    stored = RunFolder(ROOT / "tests/stored/format-1/spot-artifacts").read().settings
    given = {name: stored[name] for name in ("init", "width", "batch_size", "steps", "head_units")}
    config = with_former_defaults(SpotArtifactsConfig(**given), "spot-artifacts", stored)
    assert PAPER.items() <= config.as_dict().items()
    differing = {name for name, value in stored.items() if config.as_dict()[name] != value}
    assert differing <= {"image_size", "image_kind", "image_fit", "preset", *FROM_INIT}
    earlier = with_unstated_settings("autoencoder", {"model": "encoder5"}, is_video=False)
    assert SpotArtifacts.inherited_settings(earlier, {})["autoencoder_decoder"] == "bilinear"
    assert Autoencoder.inherited_settings(earlier | {"width": 1}, {})["decoder"] == "bilinear"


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


def test_units_alone_are_those_of_the_dense_head():
    chosen = [
        SpotArtifacts.with_settings_from_data(given, "").get("head")
        for given in ({}, {"head_units": 4096}, {"head_units": 64, "head": "conv"})
    ]
    assert chosen == [None, "dense", "conv"]
