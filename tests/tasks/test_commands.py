"""Each built-in task goes through every command, and all of them agree on its predictions."""

import json

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, jaccard_score, r2_score

from ssl_trainers import (
    UserError,
    compare,
    evaluate,
    export,
    fit,
    predict,
    train,
    transfer,
    write_report,
)
from ssl_trainers.cli.main import main
from ssl_trainers.core.config.settings import flag
from ssl_trainers.evaluation.fit import budget
from tests.helpers import finish, read_csv, start, state

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
METRICS = {"tags": "mAP", "numbers": "r2", "masks": "mIoU"}
ENOUGH = {"tags": 0.9, "numbers": 0.5, "masks": 0.75}
for_each_task = pytest.mark.parametrize("task", METRICS)


@pytest.fixture(autouse=True)
def _no_time_to_pretrain(monkeypatch):
    monkeypatch.setattr(budget.Clock, "left_for_pretraining", lambda *_: 0)


def sets(scenes, task):
    return [root if task == "masks" else root / f"{task}.csv" for root in scenes]


def stacked(folder):
    return np.stack([Image.open(file) for file in sorted(folder.glob("*.png"))])


def predicted_and_scored(run, task, scenes, out):
    """Return what `predict` writes for the validation set, and scikit-learn's figure for it."""
    source = sets(scenes, task)[1]
    if task == "masks":
        found = stacked(predict(run, source, out / "masks"))
        return found, jaccard_score(
            stacked(source / "masks").ravel(), found.ravel(), average="macro"
        )
    names = ["Square", "Bar"] if task == "tags" else ["Area"]
    truth, found = (
        np.array([[float(row[name]) for name in names] for row in read_csv(file)])
        for file in (source, predict(run, source, out / "found.csv"))
    )
    return found, (average_precision_score if task == "tags" else r2_score)(truth, found)


def assert_it_is_a_run(run, task, scenes, out, figure):
    found, score = predicted_and_scored(run, task, scenes, out)
    assert score == pytest.approx(figure, abs=2e-3)
    assert score > ENOUGH[task]
    assert evaluate(run, sets(scenes, task)[1], out / "scores")[METRICS[task]] == pytest.approx(
        score, abs=2e-3
    )
    assert (out / "scores/errors.png").is_file()
    model = keras.saving.load_model(export(run, out / "model.keras"))
    outputs = np.array(model(stacked(scenes[1] / "images").astype(np.float32)))
    if task == "masks":
        assert np.mean(outputs.argmax(axis=-1) == found) > 0.999
    else:
        np.testing.assert_allclose(outputs, found, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def encoder(scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("encoder") / "run"
    train("rotation", scenes[0] / "tags.csv", run, steps=2, width=0.5, batch_size=8)
    return run


@for_each_task
def test_transfer_scores_both_starts_and_keeps_the_probe(task, scenes, encoder, tmp_path, capsys):
    data, validation = sets(scenes, task)
    words = ["transfer", encoder, "--data", data, "--val-data", validation, "--out", tmp_path / "a"]
    assert main([*map(str, words), "--labels", "40"]) == 0
    results, metric = json.loads((tmp_path / "a/results.json").read_text()), METRICS[task]
    assert f"{metric:8} {results[metric]:.3f}" in capsys.readouterr().out
    assert results["gain"] == pytest.approx(results[metric] - results[f"baseline_{metric}"])
    assert results["training_images"] == 40
    assert_it_is_a_run(tmp_path / "a", task, scenes, tmp_path, results[metric])
    page = write_report(tmp_path / "a", tmp_path / "page.html").read_text()
    assert f"{results[f'baseline_{metric}']:.3f}" in page
    assert "the errors of a" in page
    assert metric in (tmp_path / f"page-paper/transfers-{metric.lower()}.tex").read_text()


@pytest.mark.parametrize("task", ["tags", "numbers"])
def test_a_knn_probe_is_kept(task, scenes, encoder, tmp_path):
    results = transfer(encoder, *sets(scenes, task), tmp_path / "a", mode="knn", baseline=False)
    _, score = predicted_and_scored(tmp_path / "a", task, scenes, tmp_path)
    assert score == pytest.approx(results[METRICS[task]], abs=0.02)


@for_each_task
def test_fit_stores_the_model_that_it_scored(task, scenes, encoder, tmp_path):
    (data, validation), metric = sets(scenes, task), METRICS[task]
    given = {"encoders": encoder, "labels": 8 if task == "masks" else 40, "minutes": 0.5}
    results = fit(data, tmp_path / "a", val_data=validation, **given)
    assert results["ingredients"][0]["ingredient"].startswith("a plain probe")
    assert results[f"{metric}_interval"][0] < results[metric] <= results[f"{metric}_interval"][1]
    assert_it_is_a_run(tmp_path / "a", task, scenes, tmp_path, results["validation"][metric])
    assert (
        "the errors on held-out labels"
        in write_report(tmp_path / "a", tmp_path / "a.html").read_text()
    )


@pytest.mark.slow
@for_each_task
def test_supervised_learns_and_resumes_only_on_its_own_targets(task, scenes, tmp_path):
    (data, validation), run = sets(scenes, task), tmp_path / "run"
    given = {"steps": 250, "width": 0.25, "batch_size": 12, "val_data": validation}
    train("supervised", data, run, **given)
    results = json.loads((run / "results.json").read_text())
    assert_it_is_a_run(run, task, scenes, tmp_path, results["validation"][METRICS[task]])
    before = state(run)
    train("supervised", data, run, **given)
    np.testing.assert_equal(state(run), before)
    with pytest.raises(UserError, match="is not the data that"):
        train("supervised", validation, run, **given)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["tags", "masks"])
def test_fine_tuning_cross_validates_by_groups(task, scenes, encoder, tmp_path):
    header, cells = ("mask", "masks/{0:03d}.png") if task == "masks" else ("a,b", "{1},{2}")
    rows = (
        f"images/{n:03d}.png,{cells.format(n, n % 2, n // 12 % 2)},p{n // 4}" for n in range(24)
    )
    (tmp_path / "all.csv").write_text("\n".join([f"path,{header},patient", *rows]))
    rates = [1e-3] if task == "masks" else [1e-3, 1e-2]  # A search trains six more networks.
    given = {"mode": "finetune", "steps": 3, "batch_size": 4, "folds": 2, "group_by": "patient"}
    given |= {"image_root": scenes[0], "baseline": False, "learning_rates": rates}
    results = transfer(encoder, tmp_path / "all.csv", out=tmp_path / "a", **given)
    assert (results["metric"], results["test_images"]) == (METRICS[task], 24)
    assert "with each patient on one side" in results["tested"]
    assert predict(tmp_path / "a", scenes[1], tmp_path / "found").exists()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["numbers", "masks"])
def test_compare_ranks_by_the_tasks_metric(task, scenes, tmp_path):
    (data, validation), metric = sets(scenes, task), METRICS[task]
    given = {"methods": ["rotation"], "minutes": 0.01, "width": 0.25, "labels": 12}
    results = compare(data, tmp_path, val_data=validation, **given)
    figures = {entry["method"]: entry[metric] for entry in results["ranking"]}
    assert (figures.keys(), results["failed"]) == ({"rotation", "random", "supervised"}, {})
    assert list(figures.values()) == sorted(figures.values(), reverse=True)
    assert f"{figures['random']:.3f}" in (tmp_path / "report.html").read_text()


def test_predict_replaces_its_own_table_but_no_manifest(scenes, encoder, tmp_path):
    transfer(encoder, *sets(scenes, "tags"), run := tmp_path / "a", baseline=False)
    for _ in range(2):
        rows = read_csv(table := predict(run, scenes[1], tmp_path / "found.csv"))
    info = json.loads(export(run, tmp_path / "a.keras").with_suffix(".keras.json").read_text())
    for row in rows:
        pairs = zip(info["targets"], info["thresholds"], strict=True)
        assert row["tags"] == ";".join(name for name, least in pairs if float(row[name]) >= least)
    table.write_text(table.read_text().replace("Square;Bar", "Bar"))
    with pytest.raises(UserError, match="was not written by 'predict'"):
        predict(run, scenes[1], table)


@pytest.mark.parametrize(
    ("task", "given", "message"),
    [
        ("masks", {"mode": "knn"}, "no kNN probe"),
        ("masks", {"ten_crop": True}, "--ten-crop is for .*, not masks"),
        ("tags", {"labels_per_class": 2}, "--labels-per-class is for classes, not tags"),
        ("numbers", {"target": "weight"}, "has no column 'weight'"),
    ],
)
def test_unfit_settings_are_refused(task, given, message, scenes, encoder, tmp_path):
    with pytest.raises(UserError, match=message):
        transfer(encoder, *sets(scenes, task), tmp_path, **given)


@pytest.mark.slow
def test_two_towers_on_jax_learn_masks_as_one_on_tensorflow_does(scenes, tmp_path):
    pytest.importorskip("jax")
    given = {"steps": 2, "width": 0.25, "batch_size": 4, "optimizer": "sgd", "learning_rate": 0.1}
    flags = [word for name, value in given.items() for word in (flag(name), value)]
    places = "--data", scenes[0], "--out", tmp_path / "two"
    other = start("train", "supervised", *places, *flags, "--backend", "jax", "--towers", 2)
    train("supervised", scenes[0], tmp_path / "one", **given)
    finish(other)
    for name, values in state(tmp_path / "one").items():
        np.testing.assert_allclose(state(tmp_path / "two")[name], values, atol=1e-3, err_msg=name)
