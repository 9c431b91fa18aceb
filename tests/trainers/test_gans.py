import math

import numpy as np
import pytest
from PIL import Image
from scipy.signal import correlate

from ssl_trainers import Batch, UserError, train
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses.adversarial import discriminator_losses, generator_loss
from ssl_trainers.models.gan.fastgan import DoublingConv
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.trainers.gan.base import GANConfig
from ssl_trainers.trainers.gan.dfgan import DFGAN
from ssl_trainers.trainers.gan.gan import GAN
from ssl_trainers.trainers.gan.projected import ProjectedGAN
from ssl_trainers.utils.deferred import keras, ops
from tests.helpers import metrics, numpy, state, tensor

COUNT = 6
IMAGES = np.random.default_rng(0).uniform(-1, 1, (COUNT, 8, 8, 3)).astype("f4")
LABELS = np.int32([2, 0, 1, 1, 0, 2])
DATA = DataInfo(9, 8, 8, 3, ("a", "b", "c"))
TINY_PROJECTED = {
    "init": None,
    "model": "convnet4",
    "generator_width": 0.05,
    "discriminator_width": 0.05,
}
LN2 = math.log(2)


def random():
    return Random(tensor(np.arange(COUNT, dtype=np.uint32)))


class Built:
    def __init__(self, method, data=DATA, **settings):
        small = {"width": 0.1, "latent_size": 5, "augment": False, "loss": "non-saturating"}
        small |= TINY_PROJECTED if method is ProjectedGAN else {}
        config = method.config_class(**small | settings)
        self.trainer = method(config.resolved(data), data)
        self.networks = Networks(self.trainer)
        self.weights = self.networks.initial_weights(0)
        self.scale("score/", 20)  # so that the scores are far from zero

    def scale(self, prefix, factor):
        for name in self.weights:
            if name.startswith(prefix):
                self.weights[name] = factor * self.weights[name]

    def bound(self):
        return self.networks.bound_to({n: tensor(value) for n, value in self.weights.items()})

    def outcome(self, phase):
        with self.bound():
            return self.trainer.compute_losses(
                Batch(tensor(IMAGES), tensor(LABELS), random(), phase=phase)
            )

    def losses(self):
        both = self.outcome("discriminator").losses | self.outcome("generator").losses
        return {part: float(loss) for part, loss in both.items()}


def softplus(scores):
    return np.mean([math.log(1 + math.exp(score)) for score in np.ravel(scores)])


def test_the_games_against_loops():
    scores = np.random.default_rng(0).normal(0, 2, (9, 1)).astype("f4")
    real, fake = softplus(-scores), softplus(scores)
    expected = {
        "non-saturating": (real, fake, real),
        "minimax": (real, fake, -fake),
        "hinge": ((1 - scores).clip(0).mean(), (1 + scores).clip(0).mean(), -scores.mean()),
    }

    def losses(x, kind):
        return [
            float(loss) for loss in (*discriminator_losses(x, x, kind), generator_loss(x, kind))
        ]

    for kind, values in expected.items():
        assert losses(scores, kind) == pytest.approx(values, rel=1e-5)
        assert all(map(math.isfinite, losses(np.float32([-100, 100]), kind)))
    with pytest.raises(UserError, match="Unknown GAN loss 'wasserstein'"):
        losses(scores, "wasserstein")


def test_zero_logits():
    plain, noisy = Built(GAN), Built(DFGAN, noise_penalty=3)
    for built in (plain, noisy):
        built.scale("score/", 0)
    power = np.mean(numpy(noisy.outcome("discriminator").activations["noise"]) ** 2)
    expected = {"discriminator": 2 * LN2, "generator": LN2}
    assert plain.losses() == pytest.approx(expected)
    assert noisy.losses() == pytest.approx(expected | {"noise": -LN2 + 3 * power})


def test_dfgan_against_its_equations():
    built = Built(DFGAN, noise_penalty=0.5)
    built.scale("noise/to_image", 100)
    trainer, z = built.trainer, random().normal((5,))
    with built.bound():
        g, noise = numpy(trainer.G(z, training=True)), 2 * numpy(trainer.N(z, training=True))
        (g_noisy, g_clean), (x_noisy, x_clean) = (
            np.split(numpy(trainer.D(np.concatenate([a + noise, a]), real=True)), 2)
            for a in (g, IMAGES)
        )
    assert 1.9 < np.abs(noise).max() <= 2
    on_reals, on_fakes = (
        softplus(-x_clean) + softplus(-x_noisy),
        softplus(g_clean) + softplus(g_noisy),
    )
    expected = {
        "discriminator": on_reals / 2 + on_fakes / 2,
        "generator": (softplus(-g_clean) + softplus(-g_noisy)) / 2,
        "noise": -(softplus(-x_noisy) + softplus(g_noisy)) / 2 + 0.5 * np.mean(noise**2),
    }
    assert built.losses() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("settings", [{}, {"model": "sngan", "loss": "hinge", "augment": True}])
def test_without_noise_dfgan_is_the_plain_gan(settings):
    noisy = Built(DFGAN, **settings)
    noisy.scale("noise/to_image", 0)
    found = noisy.losses()
    del found["noise"]
    assert found == pytest.approx(Built(GAN, **settings).losses(), rel=1e-4)


def test_independent_noise_has_latents_of_its_own():
    shared, own = (
        Built(DFGAN, independent_noise=b).outcome("discriminator") for b in (False, True)
    )
    assert (numpy(shared.images["imgs/fake"].images) == numpy(own.images["imgs/fake"].images)).all()
    assert (numpy(shared.activations["noise"]) != numpy(own.activations["noise"])).any()


def test_each_phase_updates_its_own_parts():
    step = TrainingStep(Built(DFGAN, discriminator_steps=2).networks, 255)
    opponents = ("discriminator", "noise")
    assert [phase.parts for phase in step.phases] == [opponents, opponents, ("generator",)]
    assert step.batch_of_phase.tolist() == [0, 1, 1]
    assert [part.average for part in step.parts] == [True, False, False]


def test_the_power_iteration_advances_on_the_real_pass_alone():
    built = Built(GAN, model="sngan")
    vectors = [name for name in built.weights if name.endswith("/u")]
    assert len(vectors) == 4
    for real in (False, True):
        with built.bound() as scope:
            built.trainer.D(tensor(IMAGES), real=real)
        after = [numpy(scope.get_current_value(built.networks.variables[n])) for n in vectors]
        moved = [(value != built.weights[n]).any() for n, value in zip(vectors, after, strict=True)]
        assert moved == [real] * 4


def test_sizes_and_augmentation_follow_the_data():
    spec = GAN.data_spec(GAN.config_class())
    assert [spec.default_side(side) for side in (16, 28, 40, 48, 64)] == [16, 32, 32, 64, 64]
    small, large = (GANConfig().resolved(DataInfo(n, 64, 128, 3)) for n in (3000, 50_000))
    assert (small.augment, large.augment, small.halvings) == (True, False, 4)


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        (GAN, (48, 80, 1)),
        (DFGAN, (144, 160, 5)),
        (ProjectedGAN, (112, 48, 13)),
        (ProjectedGAN, (256, 256, 1)),
    ],
)
def test_sides_may_be_any_multiples_of_16(method, shape):
    trainer = Built(method, DataInfo(9, *shape), width=0.02).trainer
    images = trainer.generate(keras.Input((trainer.latent_size,)))
    assert images.shape[1:] == shape
    assert method is not DFGAN or trainer.N.output_shape[1:] == shape


def test_other_sides_and_unlabelled_conditioning_are_refused(tmp_path):
    np.savez(data := tmp_path / "data.npz", images=np.zeros((4, 8, 8, 3), np.uint8))
    with pytest.raises(UserError, match="divisible by 16, not 72 by 96"):
        train("gan", data, tmp_path / "run", image_size=(72, 96))
    with pytest.raises(UserError, match="--conditional needs two classes"):
        train("gan", data, tmp_path / "run", conditional=True)


def test_the_class_adds_its_inner_product_with_the_features():
    built = Built(GAN, conditional=True)
    with built.bound():
        scores = numpy(built.trainer.D(tensor(IMAGES), tensor(LABELS), real=True))
        features = numpy(built.trainer.backbone(IMAGES, training=True)["conv2"]).reshape(COUNT, -1)
    psi, *vectors = built.weights["score/dense/kernel"].T
    expected = [phi @ psi + phi @ vectors[y] for phi, y in zip(features, LABELS, strict=True)]
    np.testing.assert_allclose(scores[:, 0], expected, rtol=1e-3, atol=1e-4)


def test_a_doubling_convolution_repeats_cells_and_then_convolves():
    layer, x = DoublingConv(2), IMAGES[:1, :3, :5]
    found = numpy(layer(x))[0]
    doubled = np.pad(x[0].repeat(2, axis=0).repeat(2, axis=1), ((1, 1), (1, 1), (0, 0)))
    kernels = np.moveaxis(numpy(layer.kernel), -1, 0)
    expected = np.concatenate([correlate(doubled, k, "valid") for k in kernels], axis=-1)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.ptp(numpy(layer(np.ones_like(x)))[0, 1:-1, 1:-1], axis=(0, 1)).max() < 1e-6


def test_the_class_is_emphasised_in_the_shifts_but_not_in_the_layout():
    trainer = Built(ProjectedGAN, conditional=True, latent_size=64).trainer
    trainer.G = lambda inputs, training: inputs
    layout, code, _ = trainer.generate(ops.ones((1, trainer.latent_size + 3)))
    assert numpy(layout).tolist() == [[1] * 67]
    assert numpy(code).tolist() == [[1] * 64 + [4] * 3]


def test_the_projected_losses_against_their_equations():
    built = Built(ProjectedGAN, loss="hinge", conditional=True)
    trainer = built.trainer

    def scores(images):
        maps = trainer.backbone(smooth_resize(images, (16, 16)))
        judged = [*trainer.mixer([maps[f"conv{n}"] for n in (1, 2, 3, 4)]), images]
        pairs = zip(trainer.discriminators, judged, strict=True)
        logits = np.hstack([numpy(judge(x)) for judge, x in pairs])
        return np.stack([one[:, 0] + one[:, 1 + y] for one, y in zip(logits, LABELS, strict=True)])

    with built.bound():
        z = np.hstack(
            [numpy(random().normal((trainer.latent_size,))), np.eye(3, dtype="f4")[LABELS]]
        )
        fake, real = scores(trainer.generate(tensor(z), training=True)), scores(tensor(IMAGES))
    expected = {
        "discriminator": (1 - real).clip(0).mean() + (1 + fake).clip(0).mean(),
        "generator": -fake.mean(),
    }
    assert {k: float(v) for k, v in built.outcome("both").losses.items()} == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize(
    ("side", "given", "expected"), [(32, None, 0.5), (48, None, 0.25), (32, 0.1, 0.1)]
)
def test_the_projected_generator_is_wider_for_tiny_images(side, given, expected):
    config = ProjectedGAN.config_class(generator_width=given)
    assert config.resolved(DataInfo(9, side, side, 3, ())).generator_width == expected


def test_the_projection_is_frozen_and_the_learned_noise_opposes():
    networks = Built(ProjectedGAN, learned_noise=True, discriminator_steps=2).networks
    opponents = ("discriminator", "noise")
    assert [p.parts for p in TrainingStep(networks, 255).phases] == [
        opponents,
        (*opponents, "generator"),
    ]
    assert not any(name.startswith(("backbone/", "mixer/")) for name in networks.changing)


@pytest.mark.slow
def test_dfgan_learns_two_modes_and_a_high_price_silences_the_noise(tmp_path):
    """Each image is bright on its left or on its right."""
    left = np.repeat(np.uint8([[220] * 4 + [30] * 4]), 8, axis=0)
    np.savez(tmp_path / "data.npz", images=np.stack([left, left[:, ::-1]] * 8))
    settings = {"image_size": 8, "width": 0.125, "latent_size": 4, "augment": False, "steps": 400}
    settings |= {"learning_rate": 2e-3, "noise_penalty": 100, "score_images": 0}
    for _ in range(2):  # the same command finds its run finished, with the choices it had made
        train("dfgan", tmp_path / "data.npz", tmp_path / "run", **settings)
    first, *_, last = (line["losses/mse_eps_loss"] for line in metrics(tmp_path / "run"))
    assert last < first / 10
    assert not any(name.startswith("average/backbone") for name in state(tmp_path / "run"))

    montage = Image.open(RunFolder(tmp_path / "run").images / "imgs-fixed-0000400.png")
    tiles = np.asarray(montage.convert("L"), float).reshape(8, 8, 8, 2, 4)
    contrasts = np.diff(tiles.mean(axis=(1, 4))).ravel()
    assert np.mean(contrasts > 120) > 0.2
    assert np.mean(contrasts < -120) > 0.2
