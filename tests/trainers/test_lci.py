import math

import numpy as np
import pytest

from ssl_trainers import Batch, UserError
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.pretext.lci import LCI, Geometry, LCIConfig
from tests.helpers import numpy, tensor

COUNT = 4
IMAGES = np.random.default_rng(0).uniform(-1, 1, (COUNT, 24, 24, 3)).astype("f4")


def batch():
    keys = tensor(np.arange(COUNT, dtype=np.uint32))
    return Batch(tensor(IMAGES), tensor(np.zeros(COUNT, "i4")), Random(keys))


def build(**settings):
    trainer = LCI(LCIConfig(width=0.125, inpainter_width=0.05, **settings), DataInfo(9, 24, 24, 3))
    return trainer, Networks(trainer)


def test_geometry_is_the_papers_at_96_and_fits_every_size():
    assert Geometry.of(96) == (80, 64, 48, 3)
    for side in range(12, 300):
        canvas, crop, patch, border = Geometry.of(side)
        assert 2 * border < patch < canvas <= side
        assert crop < canvas
        assert patch % 8 == 0
    random = Random(tensor(np.arange(2000, dtype=np.uint32)))
    for side, extremes in ((48, (16 - 15, 16 + 15)), (64, (8 - 7, 8 + 7))):
        corners = numpy(Geometry.of(96).random_corners(random, side))
        assert (corners.min(), corners.max()) == extremes


def test_inpainting_changes_the_patch_and_nothing_else():
    trainer, _ = build()
    canvas, _, patch, _ = trainer.geometry
    x = IMAGES[:, :canvas, :canvas]
    inpainting = trainer._inpaint(tensor(x), batch().random, training=True)
    for pasted, output in (
        (inpainting.x_lci, inpainting.filled),
        (inpainting.x_ae, inpainting.copied),
    ):
        changed = (numpy(pasted) != x).any(axis=-1)
        assert changed.sum(axis=(1, 2)).tolist() == [patch**2] * COUNT
        np.testing.assert_array_equal(numpy(pasted)[changed].ravel(), numpy(output).ravel())


def test_classes_come_in_label_order():
    trainer, _ = build()
    images, labels, *_ = trainer.transform(batch(), np.arange(COUNT) >= 2, training=True)
    classes = numpy(images).reshape(6, COUNT, *images.shape[1:])
    assert labels.tolist() == np.repeat(range(6), COUNT).tolist()
    for turns in (1, 2, 3):
        np.testing.assert_array_equal(classes[1 + turns], np.rot90(classes[0], turns, (1, 2)))


def test_zero_logits():
    trainer, networks = build()
    networks.variables["lci_head/logits/kernel"].assign(0 * trainer.head.layers[-1].kernel)
    trainer.D = lambda pairs, training: 0 * pairs[:, 0, 0, :1]
    losses = trainer.compute_losses(batch()).losses
    assert float(losses["classifier"]) == pytest.approx(math.log(6))
    assert float(losses["discriminator"]) == 2


def test_losses_against_the_papers_formulas():
    trainer, networks = build()
    weights = networks.initial_weights(0)
    with networks.bound_to(weights):
        losses = trainer.compute_losses(batch()).losses
    with networks.bound_to(weights):
        images, labels, found, _ = trainer.transform(batch(), np.arange(COUNT) >= 2, training=True)
        logits = numpy(trainer.head(trainer.backbone(images, training=True)["conv4"]))
        patch, copied, filled = numpy(found.patch), numpy(found.copied), numpy(found.filled)
        real, fake = (
            numpy(trainer.D(np.concatenate([p[:2], p[2:]], axis=3))) for p in (patch, filled)
        )
    loss_c = np.mean(
        [np.log(np.exp(row).sum()) - row[y] for row, y in zip(logits, labels, strict=True)]
    )
    border = np.ones(patch.shape, bool)
    border[:, 1:-1, 1:-1] = False
    loss_f = -fake.mean() + 50 * np.mean((filled - patch)[border] ** 2)
    loss_f += 50 * np.mean((copied - patch) ** 2) - loss_c
    loss_d = np.maximum(0, 1 - real).mean() + np.maximum(0, 1 + fake).mean()
    expected = {"classifier": loss_c, "inpainter": loss_f, "discriminator": loss_d}
    assert {name: float(loss) for name, loss in losses.items()} == pytest.approx(expected, rel=1e-4)


def test_the_classifiers_loss_reaches_the_inpainter():
    import tensorflow as tf

    trainer, networks = build()
    with tf.GradientTape() as tape:
        loss = trainer.compute_losses(batch()).losses["classifier"]
    assert numpy(tape.gradient(loss, networks.variables["inpainter/to_image/kernel"].value)).any()


@pytest.mark.parametrize(
    ("off", "classes", "parts", "gone"),
    [("inpainting", 5, 1, "lci"), ("rotations", 3, 3, "rot"), ("warp", 5, 3, "warp")],
)
def test_each_transformation_can_be_switched_off(off, classes, parts, gone):
    trainer, networks = build(**{off: False})
    outcome = trainer.compute_losses(batch())
    assert networks.variables["lci_head/logits/bias"].shape == (classes,)
    assert len(outcome.losses) == len(networks.parts) == parts
    kinds = {tag.rpartition("_")[2] for tag in outcome.scalars if tag.startswith("accuracy/")}
    assert kinds & {"lci", "rot", "warp"} == {"lci", "rot", "warp"} - {gone}


def test_something_must_be_left_on():
    with pytest.raises(UserError, match="left on"):
        LCIConfig(inpainting=False, rotations=False, warp=False)
