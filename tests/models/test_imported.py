"""Imported weights give the features of their own framework.

tests/stored/slim.npz is from real tf-slim networks, by benchmarks/slim_reference.py.
"""

import json

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from benchmarks.slim_weights import seeded_images, seeded_variable
from ssl_trainers import Config, UserError, features, train
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.hub import WeightsUnavailable, hub_file
from ssl_trainers.core.state.init_sources import open_init, stored_form
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.state.warm_start import warm_start
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.extractors.resnet import resnet18, resnet18_layers
from ssl_trainers.trainers.supervised.supervised import Supervised, SupervisedConfig
from tests.helpers import ROOT, numpy, state, tensor, weights_or_skip

SLIM = np.load(ROOT / "tests/stored/slim.npz")
RESNET18 = "timm/resnet18.a1_in1k"


def write_checkpoint(name, prefix, without="?", old_format=False):
    shapes = json.loads(str(SLIM[f"{name}/shapes"])) | {"global_step": [], f"{name}/logits": [3]}
    values = {n: seeded_variable(n, shape) for n, shape in shapes.items() if without not in n}
    names, tensors = list(values), list(values.values())
    if old_format:
        tf.raw_ops.Save(filename=str(prefix), tensor_names=names, data=tensors)
    else:
        slices = [""] * len(names)
        tf.raw_ops.SaveV2(
            prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors
        )
    return prefix


def features_after(init, images):
    data = DataInfo(*images.shape, classes=("a", "b"))
    config = SupervisedConfig.parse({"init": init, **open_init(str(init)).settings})
    trainer = Supervised(config.resolved(data), data)
    networks = Networks(trainer)
    blank = {name: np.full(v.shape, np.nan, np.float32) for name, v in networks.variables.items()}
    weights = {name: tensor(values) for name, values in warm_start(blank, trainer).items()}
    with networks.bound_to(weights):
        return numpy(trainer.backbone(tensor(images.astype(np.float32) / 127.5 - 1))["features"])


@pytest.mark.parametrize(
    ("name", "given"),
    [("resnet_v1_50", "model.ckpt"), ("MobilenetV1", "model.ckpt.index"), ("InceptionV3", "")],
)
def test_slim(tmp_path, name, given):
    write_checkpoint(name, tmp_path / "model.ckpt", old_format=name == "resnet_v1_50")
    expected = SLIM[f"{name}/features"]
    found = features_after(tmp_path / given, seeded_images(*SLIM[f"{name}/size"]))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(expected[0] - expected[1]).max() > 0.01


def exported_again(init, kind):
    source = open_init(str(init))
    family = architecture(Config.parse(source.settings)).family
    (table,) = (t for t in family.weight_tables() if t.format == kind)
    weights = source.read(source.names)
    return table.exported({name.removeprefix("backbone/"): v for name, v in weights.items()})


@pytest.mark.parametrize("name", ["resnet_v1_50", "MobilenetV1", "InceptionV3"])
def test_export_gives_slims_variables_back(tmp_path, name):
    shapes = json.loads(str(SLIM[f"{name}/shapes"]))
    found = exported_again(write_checkpoint(name, tmp_path / "model.ckpt"), "slim")
    np.testing.assert_equal(found, {n: seeded_variable(n, shape) for n, shape in shapes.items()})


def test_export_gives_timms_variables_back_but_for_the_classifier_and_counters():
    stored = load_file(hub_file(weights_or_skip(RESNET18), "model.safetensors", ""))
    expected = {n: v for n, v in stored.items() if v.ndim and not n.startswith("fc.")}
    np.testing.assert_equal(exported_again(RESNET18, "timm"), expected)


def test_export_gives_dinov2s_variables_back_but_for_those_that_change_no_feature():
    name = weights_or_skip("facebook/dinov2-small")
    stored = {n: v.copy() for n, v in load_file(hub_file(name, "model.safetensors", "")).items()}
    stored["embeddings.cls_token"] += stored["embeddings.position_embeddings"][:, :1]
    stored["embeddings.position_embeddings"][:, :1] = 0
    idle = {n: 0 * v for n, v in stored.items() if n.endswith(("key.bias", "mask_token"))}
    found = exported_again(name, "transformers")
    assert {n: v.shape for n, v in found.items()} == {n: v.shape for n, v in stored.items()}
    np.testing.assert_equal(found, stored | idle)


def test_a_slim_checkpoint_brings_its_network_to_any_method_and_to_grey_images(tmp_path):
    prefix = write_checkpoint("MobilenetV1", tmp_path / "model.ckpt-7")
    np.savez(tmp_path / "grey.npz", images=seeded_images(32, 32)[..., 0])
    train("rotation", tmp_path / "grey.npz", tmp_path / "run", init=prefix, steps=1, batch_size=2)
    settings = RunFolder(tmp_path / "run").read().settings
    assert (settings["model"], settings["width"]) == ("mobilenet", 0.25)
    np.testing.assert_array_equal(
        state(tmp_path / "run", 0)["backbone/conv1/stem/conv/kernel"],
        seeded_variable("MobilenetV1/Conv2d_0/weights", [3, 3, 3, 8]),
    )
    with pytest.raises(UserError, match="is for --model mobilenet, not convnet4"):
        train("rotation", tmp_path / "grey.npz", tmp_path / "other", init=prefix, model="convnet4")


def test_faulty_files_are_named(tmp_path):
    with pytest.raises(UserError, match="lacks MobilenetV1/Conv2d_9_depthwise"):
        open_init(str(write_checkpoint("MobilenetV1", tmp_path / "a.ckpt", without="_9_")))
    with pytest.raises(UserError, match="exactly one of resnet_v1_50"):
        open_init(str(write_checkpoint("MobilenetV1", tmp_path / "b.ckpt", without="Mobilenet")))
    (tmp_path / "c.ckpt").write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(UserError, match="not a whole TensorFlow checkpoint"):
        open_init(str(tmp_path / "c.ckpt"))
    save_file({"conv1.weight": np.zeros((1, 1, 1, 1))}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="those of no network that we build"):
        open_init(str(tmp_path))
    (tmp_path / "config.json").write_text('{"architecture": "resnetblur50"}')
    with pytest.raises(UserError, match=r"resnetblur50 is no network.*a plain ResNet"):
        open_init(str(tmp_path / "model.safetensors"))


def test_a_name_is_a_path_if_it_starts_with_a_folder_that_is_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert stored_form(RESNET18) == RESNET18
    assert stored_form("runs/typo") == str(tmp_path / "runs/typo")


def test_a_resnet_from_hugging_face_under_both_kinds_of_name(tmp_path):
    try:
        stored = load_file(hub_file(RESNET18, "model.safetensors", ""))
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    images = seeded_images(64, 48)
    # The extractor is a separate network, which test_extractors.py holds against timm's features.
    expected = numpy(resnet18(resnet18_layers(stored), tensor(np.float32(images) / 127.5 - 1))[0])
    np.testing.assert_allclose(features_after(RESNET18, images), expected, atol=1e-4)

    def renamed(name):
        name = name.replace("downsample.0", "shortcut.convolution")
        name = name.replace("downsample.1", "shortcut.normalization")
        for n in (1, 2):
            place = f"layer.{n - 1}" if name.startswith("layer") else "embedder.embedder"
            name = name.replace(f"conv{n}", f"{place}.convolution")
            name = name.replace(f"bn{n}", f"{place}.normalization")
        return f"encoder.stages.{int(name[5]) - 1}.layers{name[6:]}" if "layer" in name else name

    save_file(
        {f"resnet.{renamed(n)}": v for n, v in stored.items()}, tmp_path / "model.safetensors"
    )
    first, second = (
        source.read(source.names) for source in map(open_init, (RESNET18, str(tmp_path)))
    )
    assert first.keys() == second.keys()
    assert all((first[name] == second[name]).all() for name in first)


@pytest.mark.slow
def test_bfloat16_features_are_near_those_of_float32_and_cached_apart(data):
    exact, rounded = (
        features(weights_or_skip(RESNET18), data / "val", image_size=32, precision=precision)
        for precision in (None, "bfloat16")
    )
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.1
