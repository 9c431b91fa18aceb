"""`export --format timm` and `transformers`. benchmarks/import_check.py opens them there."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import softmax

from benchmarks.pytorch_reference import CLASSES, SIZE, seeded_pixels
from ssl_trainers import UserError, export, features, predict, train, transfer
from ssl_trainers.core.state.pytorch_files import from_disk
from ssl_trainers.models.backbones.weight_table import Head
from tests.helpers import ROOT, bands, read_csv, stripes
from tests.pytorch_folders import CASES, features_of, variables_of, write_case

IMAGES, LABELS = stripes(12, seed=0, side=32)
QUICK = {"steps": 1, "batch_size": 4}
TINY_VIT = {"model": "vit", "width": 1 / 24, "model_args": {"depth": 1}}


def json_of(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "case",
    [f"transformers/{name}" for name in ("vit", "dinov2", "dinov2-registers", "convnext", "resnet")]
    + [f"timm/{name}" for name in ("vit", "clip", "dinov2-registers", "convnext")],
)
def test_a_classifier_is_written_as_the_library_saves_it(case, tmp_path):
    design, weights, _ = from_disk(write_case(case, tmp_path))
    own = {name.removeprefix("backbone/"): values for name, values in weights.items()}
    head = Head(np.ones((len(CASES[case]["features"][0]), CLASSES)), np.ones(CLASSES))
    description, found = design.family.counterpart(case.split("/")[0], own, (48, 48), head)
    shapes = {name: list(v.shape) for name, v in found.items()}
    assert shapes == CASES[case]["shapes"]
    changed = ("token", "class_embedding", "pos", "key.bias", "qkv.bias", "head.", "classifier")
    for name, values in variables_of(case).items():
        if not any(part in name for part in changed):
            np.testing.assert_array_equal(found[name], values)
    if "model_type" in description:
        saved = CASES[case]["description"]
        differing = {key for key, value in description.items() if saved[key] != value}
        assert differing <= {"image_size"}


@pytest.mark.parametrize(
    ("case", "library"),
    [
        ("timm/vit", "transformers"),
        ("transformers/dinov2", "timm"),
        pytest.param("timm/deit3", "timm", marks=pytest.mark.slow),
        pytest.param("timm/convnext-atto", "transformers", marks=pytest.mark.slow),
    ],
)
def test_weights_keep_their_features_in_the_other_library(case, library, tmp_path):
    weights = write_case(case, tmp_path / "weights")
    out = export(weights, tmp_path / "out", format=library, image_size=SIZE)
    np.testing.assert_allclose(
        features_of(out, seeded_pixels()), CASES[case]["features"], atol=2e-5
    )
    assert json_of(tmp_path / "out.json")["input"]["shape"] == [None, 3, *SIZE]


def test_a_probe_brings_its_classes_and_its_standardisation(tmp_path):
    weights, data = write_case("timm/vit", tmp_path / "weights"), tmp_path / "data.npz"
    np.savez(data, images=IMAGES, labels=LABELS)
    transfer(weights, data, data, tmp_path / "probe", image_size=32, baseline=False)
    out = export(tmp_path / "probe", tmp_path / "out", format="transformers")
    predict(tmp_path / "probe", data, tmp_path / "predicted.csv")
    rows, stored = read_csv(tmp_path / "predicted.csv"), load_file(out / "model.safetensors")
    logits = features_of(out, IMAGES) @ stored["classifier.weight"].T + stored["classifier.bias"]
    names = json_of(out / "config.json")["id2label"]
    assert [names[str(best)] for best in logits.argmax(1)] == [row["class"] for row in rows]
    expected = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(softmax(logits, 1).max(1), expected, atol=1e-3)
    assert "AutoModelForImageClassification" in (out / "README.md").read_text()

    export(tmp_path / "probe", out, format="timm")
    assert json_of(out / "config.json")["label_names"] == list(names.values())
    assert not (out / "preprocessor_config.json").exists()


@pytest.mark.slow
def test_measurements_keep_their_channels_and_units(tmp_path):
    images, labels = bands(8, seed=0, channels=13)
    levels = {"image_levels": (100, 4100)}
    given = {"image_size": 16, **levels, **QUICK, **TINY_VIT}
    train("supervised", (images, labels), tmp_path / "run", **given)
    out = export(tmp_path / "run", tmp_path / "out", format="transformers")
    stated = json_of(out / "preprocessor_config.json")
    assert (stated["image_mean"], stated["image_std"]) == ([2100] * 13, [2000] * 13)
    assert not stated["do_rescale"]
    assert json_of(out / "config.json")["num_channels"] == 13
    found, expected = (
        features(n, images, image_size=16, **levels) for n in (out, tmp_path / "run")
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(UserError, match="takes 13-channel images, but these have 3"):
        features(out, IMAGES, image_size=16)


@pytest.mark.slow
def test_the_transformer_of_mae_goes_to_timm_on_grey_images(tmp_path):
    grey = IMAGES[..., :1]
    train("mae", grey, tmp_path / "run", width=0.25, **QUICK)
    out = export(tmp_path / "run", tmp_path / "out", format="timm")
    assert json_of(out / "config.json")["pretrained_cfg"]["input_size"] == [1, 32, 32]
    np.testing.assert_allclose(features_of(out, grey), features(tmp_path / "run", grey), atol=1e-4)
    with pytest.raises(UserError, match="Give --format timm, or train with --model vit"):
        export(tmp_path / "run", tmp_path / "other", format="transformers")


@pytest.mark.parametrize(
    ("run", "remedy"),
    [
        ("run", "--model resnet18 --resnet-variant torchvision"),
        ("fit", "train distill --teacher"),
        ("video-speed", "--format onnx"),
    ],
)
def test_a_network_with_no_counterpart_is_told_what_to_train(run, remedy, tmp_path):
    with pytest.raises(UserError, match=remedy):
        export(ROOT / "tests/stored/format-1" / run, tmp_path / "out", format="timm")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_small_stem_and_a_narrow_resnet_are_told_apart(tmp_path):
    train("rotation", IMAGES, tmp_path / "run", model="resnet18", width=1 / 16, **QUICK)
    with pytest.raises(UserError, match="Train with --model resnet18 --resnet-variant torchvision"):
        export(tmp_path / "run", tmp_path / "out", format="transformers")
    narrow = write_case("transformers/resnet", tmp_path / "narrow")
    with pytest.raises(UserError, match="Give --format transformers, or train with --width 1"):
        export(narrow, tmp_path / "out", format="timm", image_size=32)


def test_no_file_of_the_users_is_replaced(tmp_path):
    weights = write_case("timm/vit", tmp_path / "weights")
    with pytest.raises(UserError, match="is an input"):
        export(weights, weights, format="timm")
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UserError, match=r"README\.md was not written by 'export'"):
        export(weights, tmp_path, format="timm")
