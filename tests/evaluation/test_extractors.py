"""Stored features and logits are timm's and pytorch-fid's, for `pictures()` resized by Pillow.

Inception has the weights of `seeded_inception`, whose shapes are stored too; ResNet-18 its own.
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


def test_the_default_extractors_weights_fit_our_network(engine):
    found = run(extractor_or_skip("inception"), engine, pictures())
    assert (found["features"].shape, found["logits"].shape) == ((2, 2048), (2, 1000))
    assert np.abs(np.diff(found["features"], axis=0)).mean() > 0.01
