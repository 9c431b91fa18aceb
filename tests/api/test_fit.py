import json
import shutil
import signal

import numpy as np
import pytest

from ssl_trainers import (
    UserError,
    evaluate,
    export,
    features,
    fit,
    predict,
    resume,
    transfer,
    write_report,
)
from ssl_trainers.cli.main import main
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.core.state.hub import WeightsUnavailable
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.evaluation.fit import budget, encoders, pretraining, sets
from ssl_trainers.trainers.supervised import branches
from tests.helpers import (
    CLASSES,
    dying,
    finish,
    in_memory,
    read_csv,
    start,
    state,
    stripes,
    write_folder,
)

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


@pytest.fixture(scope="module", autouse=True)
def _no_time_to_pretrain():
    """Given encoders suffice for most tests, and pretraining would take most of their time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget.Clock, "left_for_pretraining", lambda *_: 0)
        yield


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("pool"), *stripes(90, seed=5))


@pytest.fixture(scope="module")
def fitted(data, pool, pretrained, tmp_path_factory):
    """Its encoder is deleted afterwards, because the model must stand alone."""
    root = tmp_path_factory.mktemp("fit")
    encoder = shutil.copytree(pretrained, root / "encoder")
    given = {"unlabelled_data": pool, "val_data": data / "val", "labels_per_class": 4}
    results = fit(data / "train", root / "model", encoders=encoder, **given)
    shutil.rmtree(encoder)
    return root / "model", results


def test_it_learns_and_the_stored_network_is_the_one_that_was_scored(fitted, data, tmp_path):
    run, results = fitted
    assert (results["labelled_images"], results["pool_images"]) == (12, 36 + 90)
    low, high = results["accuracy_interval"]
    assert low <= results["validation"]["accuracy"] <= high
    assert results["validation"]["accuracy"] > 0.9
    titles = [step["ingredient"] for step in results["ingredients"]]
    assert (titles[0][:13], titles[-1]) == ("a plain probe", "labels spread over the pool")
    scores = evaluate(run, data / "val", tmp_path)
    assert scores["per_class_accuracy"] == results["validation"]["per_class_accuracy"]


def test_predict_marks_images_that_resemble_nothing(fitted, tmp_path):
    usual = stripes(30, seed=9)[0]
    flat = np.broadcast_to(np.uint8([255, 0, 255]), (5, *usual.shape[1:]))
    for _ in range(2):  # It may replace its own file.
        rows = read_csv(predict(fitted[0], np.concatenate([usual, flat]), tmp_path / "a.csv"))
    marks = [row["unfamiliar"] for row in rows]
    assert marks[30:] == ["yes"] * 5
    assert marks[:30].count("yes") <= 3


def test_it_embeds_reports_and_exports(fitted, data, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run, images = fitted[0], stripes(6, seed=9)[0]
    np.testing.assert_allclose(np.linalg.norm(features(run, images), axis=1), 1, atol=1e-5)
    page = write_report(run, tmp_path / "page.html").read_text()
    assert "labels spread over the pool" in page
    assert "least-certain" in page
    assert "a map of the set" in page
    assert "principal components" in page
    session = onnxruntime.InferenceSession(export(run, tmp_path / "model.onnx"))
    (found,) = session.run(None, {"images": images.astype(np.float32)})
    rows = read_csv(predict(run, images, tmp_path / "a.csv", all_classes=True))
    wanted = [[float(row[f"p({name})"]) for name in sorted(CLASSES)] for row in rows]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_validation_decides_nothing_and_a_second_fit_encodes_nothing(
    fitted, data, pool, pretrained, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(BatchedFunction, "batches", None)
    flags = ["--data", data / "train", "--unlabelled-data", pool, "--encoders", pretrained]
    for per_class in (2, 4):  # The second replaces the first.
        words = ["fit", *flags, "--out", tmp_path, "--labels-per-class", per_class]
        assert main(list(map(str, words))) == 0
    assert "Expected accuracy" in capsys.readouterr().out
    for name, values in state(fitted[0]).items():
        np.testing.assert_allclose(state(tmp_path)[name], values, atol=1e-5, err_msg=name)


def test_bfloat16_reaches_the_encoders_and_is_cached_apart(
    fitted, data, pool, pretrained, tmp_path
):
    given = {"unlabelled_data": pool, "labels_per_class": 4, "precision": "bfloat16"}
    fit(data / "train", tmp_path, encoders=pretrained, **given)
    rounded, exact = (state(run)["head/mean"] for run in (tmp_path, fitted[0]))
    assert 0 < np.abs(rounded - exact).max() < 0.05 * np.abs(exact).max()


def test_a_manifest_gives_labels_groups_and_a_pool(data, pretrained, tmp_path):
    files = sorted((data / "train").glob("*/*"))
    lines = [f"{f},{f.parent.name if n % 2 else ''},p{n % 8 // 2}" for n, f in enumerate(files)]
    (tmp_path / "all.csv").write_text("\n".join(["path,label,patient", *lines]))
    by = {
        column: fit(tmp_path / "all.csv", tmp_path / "m", encoders=pretrained, group_by=column)
        for column in (None, "patient")
    }
    assert (by[None]["labelled_images"], by[None]["pool_images"]) == (24, 24)
    assert by["patient"]["accuracy_interval"][0] < by[None]["accuracy_interval"][0]


def test_a_large_pool_is_sampled_before_it_is_read(data, pool, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "_LARGEST_SAMPLE", 20)
    given = {"unlabelled_data": pool, "encoders": pretrained, "labels_per_class": 1}
    results = fit(data / "train", tmp_path, **given)
    assert (results["labelled_images"], results["pool_images"]) == (3, 40)
    assert results["accuracy"] is None
    assert "No label can be held out" in results["warnings"][0]


def test_without_a_network_it_pretrains_on_five_bands(measurements, tmp_path, monkeypatch):
    open_init = branches.open_init

    def offline(name):
        if name in encoders.DEFAULT_ENCODERS:
            raise WeightsUnavailable(name)
        return open_init(name)

    monkeypatch.setattr(branches, "open_init", offline)
    given = {"val_data": measurements / "val", "labels_per_class": 6}
    results = fit(measurements / "train", tmp_path / "model", **given)
    assert "goes on without it" in results["warnings"][0]
    assert list(RunFolder(tmp_path / "model").read().settings["branches"]) == [
        "pretrained",
        "statistics",
    ]
    scores = evaluate(tmp_path / "model", measurements / "val", tmp_path / "scores")
    assert scores["accuracy"] == results["validation"]["accuracy"]


def test_pretraining_that_falls_behind_stops_and_is_used_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining, "_SLACK", 0)
    monkeypatch.setattr(Loop, "_steps_in", lambda *_: 10**6)
    images = in_memory(stripes(8, seed=0)[0])
    runs = [RunFolder(pretraining.pretrain(tmp_path, [images], 0.1, {})) for _ in range(2)]
    assert 0 < runs[1].checkpoint().step == runs[0].results()["step"] < 100


def test_what_cannot_work_is_refused_and_loses_nothing(fitted, data, pretrained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out, message in ((pretrained, "is a run of rotation"), (tmp_path, "is not a run")):
        with pytest.raises(UserError, match=message):
            fit(data / "train", out, encoders=pretrained)
    with pytest.raises(UserError, match="no labels"):
        fit(stripes(9, seed=0)[0], tmp_path / "new", encoders=pretrained)
    assert not (tmp_path / "new").exists()
    with pytest.raises(UserError, match="has no backbone for images"):
        fit(data / "train", tmp_path / "new", encoders=fitted[0])
    with pytest.raises(UserError, match="'fit'"):
        resume(fitted[0])
    with pytest.raises(UserError, match="joins several encoders"):
        transfer(fitted[0], data / "train", data / "val", tmp_path / "new")
    with pytest.raises(UserError, match="is no layer"):
        features(fitted[0], data / "val", layer="conv2")
    assert json.loads((fitted[0] / "results.json").read_text()) == fitted[1]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_same_command_finishes_a_fit_that_was_killed(backend, data, tmp_path, monkeypatch):
    """Without a network, it pretrains however little time there is."""
    pytest.importorskip(backend)
    cache, model = tmp_path / "cache", tmp_path / "model"
    settings = {"SSL_TRAINERS_CACHE": cache, "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    words = "fit", "--data", data / "train", "--out", model, "--backend", backend, "--minutes", 0.1
    death = dying("die_while_writing", ".pretraining/checkpoints/step-0.safetensors")
    finish(start(*words, prelude=death), -signal.SIGKILL)
    finish(start(*words))
    assert len(list(cache.glob("*/*/.pretraining/results.json"))) == 1
    assert evaluate(model, data / "val", tmp_path / "scores")["accuracy"] > 0.9
