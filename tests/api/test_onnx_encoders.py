import json
import shutil

import numpy as np
import pytest

from ssl_trainers import UserError, compare, export, features, fit, predict, score, train, transfer
from ssl_trainers.engines.tensorflow import TensorFlowEngine
from ssl_trainers.evaluation.fit import budget
from ssl_trainers.models.weights import onnx_file
from tests.accelerator import posing_as_a_gpu
from tests.helpers import bands, finish, read_csv, start, stripes

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
IMAGES = stripes(5, seed=3)[0]
MEAN, STD = [0.2, 0.4, 0.6], [0.5, 0.25, 0.125]
KERNEL = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)


def write(path, signature, body, notes=None, opset=18, **constants):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} encoder {signature} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path, save_as_external_data=True, size_threshold=512)
    if notes is not None:
        path.with_name(f"{path.name}.json").write_text(json.dumps(notes))
    return path


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """It is as PyTorch writes one: channels first, a newer opset, and the weights apart."""
    path = tmp_path_factory.mktemp("onnx") / "Encoder.ONNX"
    signature = "(float[N, 3, 16, 16] x) => (float[N, 8, 14, 14] y)"
    notes = {"mean": MEAN, "std": STD}
    return write(path, signature, "c = Conv(x, w) y = Relu(c)", notes, opset=20, w=KERNEL)


def by_hand(images):
    windows = np.lib.stride_tricks.sliding_window_view((images / 255 - MEAN) / STD, (3, 3), (1, 2))
    return np.einsum("nhwcij,ocij->nhwo", windows, KERNEL).clip(0).mean(axis=(1, 2))


def test_features_are_the_files_own_on_normalised_images(encoder):
    np.testing.assert_allclose(features(encoder, IMAGES), by_hand(IMAGES), rtol=1e-4, atol=1e-4)


def test_it_runs_where_the_engine_compiles_by_xla(encoder):
    with posing_as_a_gpu(TensorFlowEngine):
        np.testing.assert_allclose(features(encoder, IMAGES), by_hand(IMAGES), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_it_runs_on_jax(encoder, tmp_path):
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("jax", reason="needs the jax extra")
    np.savez(data := tmp_path / "a.npz", images=IMAGES)
    finish(start("embed", encoder, "--data", data, "--out", tmp_path / "a.h5", "--backend", "jax"))
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_allclose(file["emb"], by_hand(IMAGES), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("signature", "body", "expected"),
    [
        ("(uint8[2, 16, 16, 3] x) => (uint8[2, 16, 16, 3] y)", "y = Identity(x)", "mean"),
        ("(float[N, 16, 16, 3] x) => (float[N, 256, 3] y)", "y = Reshape(x, square)", "mean"),
        ("(float[1, 16, 16, 3] x) => (float[1, 128, 6] y)", "y = Reshape(x, other)", "first"),
        (
            "(float[N, 16, 16, 3] x) => (float[N, 16, 16, 3] y, float[N, 768] pooler_output)",
            "y = Neg(x) pooler_output = Flatten(x)",
            "all",
        ),
    ],
    ids=["bytes in batches of two", "tokens of a square", "a class token", "a pooled output"],
)
def test_inputs_and_outputs_of_other_kinds(signature, body, expected, tmp_path):
    shapes = {"square": np.array([0, 256, 3]), "other": np.array([0, 128, 6])}
    found = features(write(tmp_path / "a.onnx", signature, body, **shapes), IMAGES)
    flat = IMAGES.reshape(5, -1)
    wanted = {"mean": IMAGES.mean(axis=(1, 2)), "first": flat[:, :6], "all": flat}[expected]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_the_normalisation_comes_from_a_preprocessor_or_else_with_a_warning(tmp_path, messages):
    signature = "(float[N, 3, H, W] x) => (float[N, 3, H, W] y)"
    file, shares = write(tmp_path / "a.onnx", signature, "y = Identity(x)"), IMAGES / 255
    found = features(file, IMAGES, image_size=16)
    usual = (shares.mean(axis=(1, 2)) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(found, usual, atol=1e-4)
    assert "ImageNet's are taken" in messages.text
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": MEAN, "image_std": STD})
    )
    found = features(file, IMAGES, image_size=16)
    np.testing.assert_allclose(found, (shares.mean(axis=(1, 2)) - MEAN) / STD, atol=1e-4)


def test_our_own_export_of_a_run_on_measurements_reads_them_as_the_run_does(tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    images, run = bands(8, seed=0)[0], tmp_path / "run"
    train("rotation", images, run, steps=1, width=0.125, batch_size=4, image_channels=[5, 2])
    file, darker = export(run, tmp_path / "a.onnx"), images // 2
    np.testing.assert_allclose(features(file, darker), features(run, darker), atol=1e-4)


def test_a_probe_and_a_fit_outlive_the_file_and_export_with_it(
    encoder, data, tmp_path, monkeypatch
):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    monkeypatch.setattr(budget.Clock, "left_for_pretraining", lambda *_: 0)
    file = shutil.copytree(encoder.parent, tmp_path / "own") / encoder.name
    results = transfer(file, data / "train", data / "val", tmp_path / "probe")
    assert results["accuracy"] > 0.8
    assert "baseline_accuracy" not in results
    assert fit(data / "train", tmp_path / "fit", encoders=file)["accuracy"] > 0.8
    shutil.rmtree(file.parent)
    for run in (tmp_path / "probe", tmp_path / "fit"):
        rows = read_csv(predict(run, IMAGES, tmp_path / "a.csv"))
        session = onnxruntime.InferenceSession(export(run, tmp_path / "a.onnx"))
        (found,) = session.run(None, {"images": np.float32(IMAGES)})
        np.testing.assert_allclose(found.max(1), [float(r["probability"]) for r in rows], atol=1e-4)
    with pytest.raises(UserError, match="Give --format onnx"):
        export(run, tmp_path / "a.keras")


@pytest.mark.slow
def test_compare_score_and_distill_take_it(encoder, data, tmp_path, monkeypatch):
    monkeypatch.chdir(encoder.parent)
    ranked = compare(data / "train", tmp_path / "a", methods=[encoder.name], val_data=data / "val")
    assert ranked["ranking"][0]["accuracy"] > 0.8
    same = score(data / "val", data / "val", tmp_path / "b", extractor=encoder)
    apart = score(data / "val", stripes(21, 1)[0] // 2, tmp_path / "c", extractor=encoder)
    assert same["fid"] < 1e-3 < apart["fid"]
    small = {"width": 0.25, "batch_size": 16, "min_crop_area": 1, "mirror": False}
    pool = stripes(240, seed=4)[0]
    taught = train("distill", pool, tmp_path / "d", teacher=encoder, steps=200, **small)
    assert taught["fidelity"]["explained_variance"] > 0.5


def test_it_cannot_be_trained(encoder, data, tmp_path):
    with pytest.raises(UserError, match="cannot be trained"):
        transfer(encoder, data / "train", data / "val", tmp_path / "a", mode="finetune")
    with pytest.raises(UserError, match="cannot be trained"):
        train("rotation", data / "train", tmp_path / "b", init=encoder)


@pytest.mark.parametrize(
    ("signature", "body", "notes", "message"),
    [
        ("(float[N, 3, 8, 8] x, float[N] t) => (float[N] y)", "y = Neg(t)", None, "takes x, t"),
        ("(float[N, 9] x) => (float[N, 9] y)", "y = Neg(x)", None, "not a batch of images"),
        ("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y)", "y = Odd(x)", None, "does not run"),
        ("(float[N, 5, 8, 8] x) => (float[N, 5, 8, 8] y)", "y = Neg(x)", None, "must state"),
        ("(float[N, 8, 8, 5] x) => (float[N, 8, 8, 5] y)", "y = Neg(x)", None, "takes 5 channels"),
        ("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y)", "y = Neg(x)", {"mean": 0}, "positive"),
        ("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y)", "y = Neg(x)", [1], "JSON beside it"),
    ],
)
def test_a_file_that_cannot_serve_is_named(signature, body, notes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        features(write(tmp_path / "a.onnx", signature, body, notes), IMAGES)


def test_a_damaged_missing_or_huge_file_is_named(encoder, tmp_path, monkeypatch):
    (tmp_path / "a.onnx").write_text("not a model")
    with pytest.raises(UserError, match="cannot be read"):
        features(tmp_path / "a.onnx", IMAGES)
    with pytest.raises(UserError, match="does not exist"):
        features("models/b.onnx", IMAGES)
    copy = shutil.copytree(encoder.parent, tmp_path / "own") / encoder.name
    monkeypatch.setattr(onnx_file, "MOST_BYTES", copy.stat().st_size + KERNEL.nbytes - 1)
    with pytest.raises(UserError, match="the limit is"):
        features(copy, IMAGES)
