"""Stored features and logits are those of timm, transformers and pytorch-fid, for `pictures()`
resized by Pillow. A file of Inception weights holds `seeded_inception`, with stored shapes.
"""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from ssl_trainers import UserError
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.extractors import open_extractor
from tests.helpers import ROOT, extractor_or_skip, in_memory, stripes

STORED = np.load(ROOT / "tests" / "stored" / "extractors.npz")


def pictures():
    return stripes(2, seed=0, side=80)[0]


def seeded_inception(shapes, outputs):
    random, weights = np.random.default_rng(0), {}
    for unit, shape in shapes.items():
        deviation = np.float32(np.sqrt(2 / np.prod(shape[1:])))
        weights[f"{unit}.conv.weight"] = deviation * random.standard_normal(shape, np.float32)
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{unit}.bn.{name}"] = centre + random.uniform(-0.1, 0.1, shape[0]).astype("f4")
    weights["fc.weight"] = random.standard_normal((outputs, 2048), np.float32) / 45
    return weights | {"fc.bias": random.standard_normal(outputs, np.float32)}


def run(extractor, engine, images):
    image_set = in_memory(images)
    return extractor.encoder(engine, image_set)


def assert_as_stored(name, found):
    for key, values in found.items():
        expected = STORED[f"{name}_{key}"]
        np.testing.assert_allclose(values[:, ::8], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("name", "outputs"), [("Inception-v3", 1000), ("classic", 1008)])
def test_inception_from_a_file(engine, tmp_path, name, outputs):
    weights = seeded_inception(json.loads(str(STORED["shapes"])), outputs)
    save_file(weights, tmp_path / "weights.safetensors")
    extractor = open_extractor(str(tmp_path / "weights.safetensors"), Compute())
    assert extractor.name.startswith(name)
    assert_as_stored(name, run(extractor, engine, pictures()))


def test_light(engine, light):
    assert_as_stored("light", run(light, engine, pictures()))
    with pytest.raises(UserError, match="a run of your own"):
        light.require_channels(5)


@pytest.mark.parametrize(
    "name",
    [
        "inception",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("light-inception", "dinov2")),
    ],
)
def test_trained_weights_give_the_features_of_their_library(engine, name):
    assert_as_stored(name, run(extractor_or_skip(name), engine, pictures()))


def test_an_unknown_extractor_is_refused_with_the_choices(tmp_path):
    for choice, problem in (("dino", "does not exist"), (tmp_path, "is neither a run nor weights")):
        with pytest.raises(UserError, match=f"{problem}. Give dinov2, inception"):
            open_extractor(str(choice), Compute())
