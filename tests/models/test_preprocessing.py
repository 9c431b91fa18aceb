"""Imported weights get their pixels scaled as their own files state."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from ssl_trainers import UserError, features, train
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.state.init_sources import open_init
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.models.backbones.input_scaling import InputScaling
from ssl_trainers.models.catalog import Architecture
from tests.helpers import bands, numpy, stripes, tensor

MEAN, DEVIATION = [0.5, 0.4, 0.3], [0.2, 0.25, 0.5]
STATED = {"image_mean": MEAN, "image_std": DEVIATION}
BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3)).astype(np.float32)


def write_weights(folder, preprocessor=None, **description):
    """A ResNet-18 of an eighth of the width."""
    random, stored = np.random.default_rng(0), {}
    for ours, theirs in Architecture("resnet18").family.weight_tables()[0].names.items():
        stage, scope = int(ours[4]), ours.rsplit("/", 2)[0]
        wide = 8 << max(stage - 2, 0)
        inputs = wide // 2 if stage > 2 and scope.endswith(("1/a", "shortcut")) else wide
        side = 1 if scope.endswith("shortcut") else 3
        if ours.endswith("kernel"):
            shape = (wide, 3, 7, 7) if stage == 1 else (wide, inputs, side, side)
            stored[theirs] = random.normal(0, 0.1, shape).astype(np.float32)
        else:
            stored[theirs] = np.full(wide, ours.endswith(("gamma", "variance")), np.float32)
    folder.mkdir(exist_ok=True)
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(description))
    if preprocessor is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return str(folder)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"preprocessor": STATED}, (BYTES / 255 - MEAN) / DEVIATION),
        ({"preprocessor": {"image_mean": 0.5, "image_std": 0.25}}, (BYTES / 255 - 0.5) / 0.25),
        ({"preprocessor": STATED | {"do_normalize": False}}, BYTES / 255),
        ({"preprocessor": STATED | {"do_rescale": False}}, (BYTES - MEAN) / DEVIATION),
        ({"preprocessor": STATED | {"rescale_factor": 0.01}}, (BYTES / 100 - MEAN) / DEVIATION),
        ({"pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}, (BYTES / 255 - MEAN) / DEVIATION),
    ],
)
def test_the_stated_scaling_is_applied(tmp_path, files, expected):
    layer = InputScaling(open_init(write_weights(tmp_path, **files)).settings["input_scaling"])
    np.testing.assert_allclose(numpy(layer(tensor(BYTES / 127.5 - 1))), expected, 1e-4, 1e-4)


def test_a_scaling_that_is_missing_or_senseless_is_pointed_out(tmp_path, messages):
    weights = write_weights(tmp_path, model_type="resnet")
    assert open_init(weights).settings["input_scaling"] == "imagenet"
    assert "ImageNet's are taken" in messages.text
    with pytest.raises(UserError, match="is no mean and deviation"):
        open_init(write_weights(tmp_path, STATED | {"image_std": 0}))
    with pytest.raises(UserError, match="--input-scaling takes one of imagenet"):
        Config.parse({"input_scaling": "imagnet"})


def test_a_run_keeps_the_scaling_that_it_began_with(tmp_path):
    weights, images = write_weights(tmp_path / "weights"), stripes(4, seed=0, side=32)[0]
    given = {"init": weights, "steps": 1, "batch_size": 4}
    train("rotation", images, tmp_path / "run", **given)
    write_weights(tmp_path / "weights", STATED)
    train("rotation", images, tmp_path / "run", **given)
    assert RunFolder(tmp_path / "run").read().settings["input_scaling"] == "imagenet"


def test_averaging_bands_is_pointed_out(tmp_path, messages):
    weights, images = write_weights(tmp_path, STATED), bands(2, seed=0, channels=13)[0]
    features(weights, images, image_size=32, image_channels=(4, 3, 2))
    assert "averaged" not in messages.text
    assert features(weights, images, image_size=32).shape == (2, 64)
    assert "the 13 channels are averaged into three" in messages.text
