import json
import subprocess
import sys

import numpy as np
import pytest

from ssl_trainers import UserError, export, features, predict, sample, train
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.exports import stock
from ssl_trainers.utils.deferred import keras
from ssl_trainers.utils.tables import write_latex
from tests.helpers import ROOT, bands, numpy, pixels_of, read_csv, stripes

FORMATS = {"keras": "a.keras", "savedmodel": "a", "onnx": "a.onnx"}
WITHOUT_US = """
import sys
sys.modules["ssl_trainers"] = sys.modules["sklearn"] = None
import keras, numpy as np, onnxruntime, tensorflow as tf
from pathlib import Path

for folder in map(Path, sys.argv[1:]):
    x, expected = np.load(folder / "trial.npz").values()
    session = onnxruntime.InferenceSession(folder / "a.onnx")
    saved = tf.saved_model.load(folder / "a")
    for run in (
        keras.saving.load_model(folder / "a.keras"),
        saved.serve,
        lambda x: session.run(None, {session.get_inputs()[0].name: x})[0],
    ):
        for count in (1, len(x)):
            np.testing.assert_allclose(run(x[:count]), expected[:count], atol=1e-4)
"""


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    run, (images, labels) = tmp_path_factory.mktemp("classifier") / "run", bands(12, seed=0)
    names = np.array(["=1+1", "b, é", "c"])[labels]
    train("supervised", (images, names), run, steps=20, width=0.125, batch_size=4, test_crop=0.75)
    return run


def test_files_open_without_this_package_and_match_predict_and_features(
    classifier, pretrained, tmp_path
):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    measured, pictures = bands(7, seed=1)[0], stripes(7, seed=1)[0]
    measured[0, 0, 0] = 60_000  # beyond the levels
    rows = read_csv(predict(classifier, measured, tmp_path / "a.csv", all_classes=True))
    cases = {
        tmp_path / "classifier": (
            classifier,
            measured,
            np.array([list(r.values())[3:] for r in rows], float),
        ),
        tmp_path / "backbone": (pretrained, pictures, features(pretrained, pictures)),
    }
    for folder, (run, inputs, expected) in cases.items():
        for name in FORMATS.values():
            export(run, folder / name)
        np.savez(folder / "trial.npz", inputs.astype(np.float32), expected)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_US, *cases], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    notes = json.loads((tmp_path / "classifier/a.onnx.json").read_text())
    assert (notes["classes"], notes["input"]["shape"]) == (["=1+1", "b, é", "c"], [None, 16, 16, 5])


def in_onnx(file, images):
    session = pytest.importorskip("onnxruntime").InferenceSession(file)
    return session.run(None, {"images": np.float32(images)})[0]


def described(file):
    return json.loads(file.with_name(f"{file.name}.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "dctnet"},
        {"model": "dctnet-fine"},
        {"model": "dinov2", "model_args": {"depth": 2, "heads": 2, "registers": 2}},
        {"model": "vit", "model_args": {"depth": 1, "heads": 2, "antialias": True}},
        {"model": "convnext", "image_size": 32, "model_args": {"depths": [1, 1, 1, 1]}},
    ],
    ids=lambda settings: settings["model"],
)
def test_a_backbone_in_onnx_takes_images_of_any_size(settings, data, tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    run, images = tmp_path / "run", stripes(2, seed=3, side=70)[0][:, :42]
    train("supervised", data / "val", run, steps=1, width=0.125, batch_size=2, **settings)
    file = export(run, tmp_path / "a.onnx", network="backbone")
    assert described(file)["other_sizes"] == "native"
    expected = features(run, images, image_size=(42, 70))
    np.testing.assert_allclose(in_onnx(file, images), expected, atol=1e-4)


@pytest.mark.parametrize("reading", [{}, {"stretch": True, "image_interpolation": "bicubic"}])
def test_a_classifier_in_onnx_fits_other_sizes_as_predict_does(reading, data, tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    run, images = tmp_path / "run", stripes(3, seed=3, side=45)[0][:, :27]
    train("supervised", data / "val", run, steps=20, width=0.125, batch_size=4, **reading)
    rows = read_csv(predict(run, images, tmp_path / "a.csv", all_classes=True))
    file = export(run, tmp_path / "a.onnx")
    assert described(file)["other_sizes"] == "fitted"
    expected = np.array([list(row.values())[3:] for row in rows], float)
    np.testing.assert_allclose(in_onnx(file, images), expected, atol=2e-3)  # Pillow rounds.
    fixed = export(run, tmp_path / "b.onnx", image_size=24)
    assert (described(fixed)["other_sizes"], len(in_onnx(fixed, images[:, :24, :24]))) == (None, 3)


def test_export_leaves_keras_as_it_is(pretrained, tmp_path, monkeypatch):
    """Another thread may be using Keras meanwhile."""
    own, seen, copy = keras.Layer.__call__, [], stock._copy

    def watching(*arguments, **options):
        seen.append(keras.Layer.__call__)
        return copy(*arguments, **options)

    monkeypatch.setattr(stock, "_copy", watching)
    export(pretrained, tmp_path / "a.keras")
    assert set(seen) == {own}


def test_a_generator_gives_its_samples(data, tmp_path):
    train("gan", data / "val", tmp_path / "run", steps=3, width=0.125, batch_size=4, score_images=0)
    files = sample(tmp_path / "run", tmp_path / "samples", count=5)
    latents = [generator(0, Purpose.LATENTS, n).standard_normal(128, np.float32) for n in range(5)]
    model = keras.saving.load_model(export(tmp_path / "run", tmp_path / "g.keras"))
    np.testing.assert_allclose(
        numpy(model(np.array(latents))), list(map(pixels_of, files)), atol=0.501
    )


def require_exact(run, tmp_path, **settings):
    for kind, name in FORMATS.items():
        export(run, tmp_path / name, format=kind, **settings)
        assert json.loads((tmp_path / f"{name}.json").read_text())["difference"] < 1e-4
    config = json.loads(keras.saving.load_model(tmp_path / "a.keras").to_json())["config"]
    assert all(layer["module"].startswith("keras") for layer in config["layers"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "bilevel",
        "dfgan",
        "dino",
        "mae",
        "metric",
        "posefix",
        "spot-artifacts",
        "video-speed",
        "wsci",
    ],
)
def test_stored_runs_of_each_family(method, tmp_path):
    require_exact(ROOT / "tests/stored/format-1" / method, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "alexnet-lrn"},
        {"model": "resnet20", "input_scaling": "per-image", "padded_crop": 12},
        {"model": "resnet18", "resnet_variant": "slim", "input_scaling": "imagenet"},
        {"model": "mobilenet", "input_scaling": "per-channel"},
        {"model": "inception-small"},
        {"model": "sngan"},
        {"model": "dinov2", "image_size": 28, "model_args": {"depth": 2}},
        {"model": "vit", "model_args": {"depth": 1, "registers": 2, "pre_norm": True}},
        {"model": "convnext", "model_args": {"depths": [1, 1, 1, 1]}},
        {"model": "tests.toys.small_network", "options": {"network": {"channels": 4}}},
    ],
    ids=lambda settings: settings["model"],
)
def test_each_backbone(settings, data, tmp_path):
    train(
        "supervised", data / "val", tmp_path / "run", steps=1, width=0.125, batch_size=2, **settings
    )
    require_exact(tmp_path / "run", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["c3d", "r3d18", "r2plus1d18"])
def test_each_backbone_for_videos(model, tmp_path):
    video, tiny = (
        ROOT / "tests/stored/format-1/video.mp4",
        {"width": 0.05, "batch_size": 1, "frames": 4},
    )
    train("video-speed", video, tmp_path / "run", model=model, steps=1, **tiny)
    require_exact(tmp_path / "run", tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("a.h5", {}, "tells no format"),
        ("a.h5", {"format": "keras"}, r"end in \.keras"),
        ("a.keras", {"network": "classifier"}, "knows no classes"),
        ("a.keras", {"network": "generator"}, "generates no images"),
        ("a.keras", {"network": "refiner"}, "refines no poses"),
        ("a.keras", {"layer": "conv9"}, "Choose from conv1"),
        ("", {"format": "savedmodel"}, "would be replaced"),
    ],
)
def test_what_cannot_be_exported_is_named(pretrained, tmp_path, name, settings, message):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match=message):
        export(pretrained, tmp_path / name, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_predictions_stay_text_and_never_replace_their_manifest(classifier, measurements, tmp_path):
    rows = read_csv(predict(classifier, measurements / "val", tmp_path / "a.csv"))
    assert (len(rows), list(rows[0])) == (21, ["path", "class", "probability"])
    assert {row["class"] for row in rows} <= {"'=1+1", "b, é", "c"}
    with pytest.raises(UserError, match="is an input"):
        predict(classifier, tmp_path / "a.csv", tmp_path / "a.csv", image_root=measurements / "val")


def test_names_stay_text_in_latex(tmp_path):
    write_latex(tmp_path / "a.tex", {"class": ["[a]_&\\input{b}%"], "accuracy": [(0.5, 0.25, 1)]})
    row = r"{[}a{]}\_\&\textbackslash{}input\{b\}\% & $0.500_{0.250}^{1.000}$ \\"
    assert row in (tmp_path / "a.tex").read_text().splitlines()
