"""The registry of backbones, their tables of weight names, and a family from outside."""

import subprocess
import sys

import keras
import numpy as np
import pytest

from ssl_trainers import Config, UserError, features, models, train, transfer
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.variables import named_layers, own_weights
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.catalog import BACKBONES, Architecture
from ssl_trainers.models.weights.convert import convert_pytorch, convert_slim
from ssl_trainers.trainers.base import Trainer
from tests.helpers import ROOT, state, stripes

IMAGES, LABELS = stripes(12, seed=0)


class Stack(models.Backbone):
    fine_tuning = {"learning_rate": 1e-5}  # noqa: RUF012

    @property
    def layers(self):
        return [f"layer{n}" for n in range(self.config.options["depth"])]

    def defaults(self, side):
        return {"input_scaling": "unit"}

    def stages(self, channels):
        return [keras.layers.Conv2D(2, 1, name=f"layer{n}") for n in range(2)]


class Empty(models.Backbone):
    pass


def test_settings_are_checked_and_resolved_without_keras():
    program = """
import sys
from ssl_trainers import Config
from ssl_trainers.core.config.method import architecture
from ssl_trainers.datasets.image_set import DataInfo
for name in Config.fields()["model"].choices:
    network = architecture(Config.parse({"model": name}).resolved(DataInfo(4, 32, 32, 3)))
    assert network.layers and network.stride > 1
    network.family.weight_tables()
assert "keras" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_the_choices_of_model_follow_the_registry():
    videos = {"motion4", "c3d", "c3d-large", "r3d18", "r2plus1d18"}
    assert set(Config.fields()["model"].choices) == set(BACKBONES) - videos


@pytest.mark.parametrize(
    ("model", "width"),
    [
        ("resnet18", 1 / 16),
        ("resnet50", 1 / 16),
        ("mobilenet", 1 / 16),
        ("inception-v3", 1 / 16),
        ("dinov2", 1 / 6),
        ("convnext", 1 / 24),
    ],
)
def test_a_table_names_every_variable_and_inverts(model, width):
    network, random = Architecture(model, width), np.random.default_rng(0)
    ours = {
        f"{path}/{weight.name}": random.standard_normal(weight.shape, np.float32)
        for path, layer in named_layers(models.backbone(network, 3), "backbone")
        for weight in own_weights(layer)
    }
    tables = network.family.weight_tables()
    assert tables
    for table in tables:
        theirs = table.exported({name.removeprefix("backbone/"): v for name, v in ours.items()})
        if table.format == "slim":
            found, weights, _ = convert_slim(theirs, theirs.get)
        else:
            description = {"architecture": table.network}
            found, weights, _ = convert_pytorch(
                theirs, description if table.format == "timm" else {}
            )
        assert (found.model, found.width) == (model, width)
        np.testing.assert_equal(weights, ours)


def test_the_example_has_layers_that_embed_and_transfer_can_name(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT / "examples")
    run, data = tmp_path / "run", (IMAGES, LABELS)
    train("rotation", IMAGES, run, model="squeezenet.SqueezeNet", width=0.25, steps=1, batch_size=4)
    assert state(run)["backbone/fire2/expand3/conv/kernel"].shape == (3, 3, 8, 16)
    last, middle = features(run, IMAGES), features(run, IMAGES, layer="fire2")
    assert last.shape == (12, 64)
    assert middle.shape[1] > last.shape[1]
    results = transfer(run, data, data, tmp_path / "knn", mode="knn", layers=["fire1", "fire3"])
    assert list(results["layer_accuracy"]) == ["fire1", "fire3"]
    with pytest.raises(UserError, match="Choose from stem, fire1, fire2, fire3, features"):
        features(run, IMAGES, layer="conv2")


def test_an_outside_family_reads_options_and_brings_its_defaults():
    given = {"model": f"{__name__}.Stack", "options": {"depth": 2}}
    config = Config.parse(given).resolved(DataInfo(4, 8, 8, 3))
    assert config.input_scaling == "unit"
    assert list(models.backbone(architecture(config), 3).output) == ["layer0", "layer1", "features"]
    assert Trainer.inherited_settings(config.as_dict(), {})["learning_rate"] == 1e-5


@pytest.mark.parametrize(
    ("name", "message"),
    [("Stack", "gives layer0, layer1, features, but declares layer0, f"), ("Empty", "nothing")],
)
def test_a_family_that_builds_other_layers_than_it_declares_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        models.backbone(Architecture(f"{__name__}.{name}", options={"depth": 1}), 3)


def test_a_method_may_give_model_a_meaning_of_its_own():
    class Own(Config):
        model: str = "mine"

    assert Own().resolved(DataInfo(4, 8, 8, 3)).image_size == (8, 8)
