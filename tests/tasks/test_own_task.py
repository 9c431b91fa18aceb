"""A task that is written outside the package, and a classifier that declares none."""

import json

import keras
import numpy as np
import pytest
from sklearn.metrics import r2_score

from ssl_trainers import (
    Config,
    Outcome,
    Trainer,
    UserError,
    evaluate,
    export,
    predict,
    train,
    transfer,
    write_report,
)
from ssl_trainers.cli.main import main
from ssl_trainers.evaluation.former_keys import FormerRepr
from ssl_trainers.evaluators.classification import Classification
from ssl_trainers.losses.classification import cross_entropy
from ssl_trainers.metrics.scores import BootstrapScores
from ssl_trainers.trainers.supervised.bilevel import BilevelConfig
from ssl_trainers.trainers.supervised.supervised import SupervisedConfig
from ssl_trainers.utils.keys import content_key
from tests.helpers import CLASSES, read_csv, write_folder

TASK = "examples.brightness.Brightness"
SMALL = {"width": 0.25, "batch_size": 16, "colour_jitter": False}


def photographs(count, seed):
    random = np.random.default_rng(seed)
    levels = random.uniform(0.1, 0.9, count).round(3)
    noise = random.normal(0, 8, (count, 16, 16, 3))
    return (255 * levels[:, None, None, None] + noise).clip(0, 255).astype(np.uint8), levels


def write_manifest(path, folder, values):
    rows = (f"{folder}/{number:03d}.png,,{value}" for number, value in enumerate(values))
    path.write_text("\n".join(["path,label,brightness", *rows]))
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("brightness")
    for seed, (name, count) in enumerate({"train": 48, "val": 20}.items()):
        images, levels = photographs(count, seed)
        write_folder(root / name, images)
        write_manifest(root / f"{name}.csv", name, levels)
    return root


@pytest.fixture(scope="module")
def run(root):
    given = {"task": TASK, "val_data": root / "val.csv", "steps": 250, **SMALL}
    train("supervised", root / "train.csv", root / "run", **given)
    return root / "run"


def test_it_learns_and_every_command_agrees_on_its_predictions(root, run, tmp_path):
    images, levels = photographs(20, seed=1)
    rows = read_csv(predict(run, root / "val", tmp_path / "found.csv"))
    assert list(rows[0]) == ["path", "brightness"]
    predicted = [float(row["brightness"]) for row in rows]
    assert (r2 := r2_score(levels, predicted)) > 0.8

    assert json.loads((run / "results.json").read_text())["validation"]["r2"] == pytest.approx(
        r2, abs=1e-4
    )
    results = evaluate(run, root / "val.csv", tmp_path / "scores", outputs=True)
    assert results["r2"] == pytest.approx(r2, abs=1e-4)
    assert results["mae_interval"][0] < results["mae"] < results["mae_interval"][1]
    kept = np.load(tmp_path / "scores/250/model_outputs/labels/predictions.npy")
    np.testing.assert_allclose(kept[:, 0], predicted, atol=1e-4)

    model = keras.saving.load_model(export(run, tmp_path / "model.keras"))
    np.testing.assert_allclose(np.array(model(images.astype("f4")))[:, 0], predicted, atol=1e-3)
    description = json.loads((tmp_path / "model.keras.json").read_text())
    assert (description["output"]["name"], description["targets"]) == (
        "predictions",
        ["brightness"],
    )
    assert (run / "code/examples/brightness.py").exists()


def test_a_run_does_not_resume_on_other_targets(root, run, tmp_path):
    changed = write_manifest(tmp_path / "changed.csv", "train", photographs(48, seed=0)[1] / 2)
    with pytest.raises(UserError, match="is not the data that"):
        train("supervised", changed, run, task=TASK, steps=250, image_root=root, **SMALL)


def test_transfer_probes_both_starts_by_cross_validation(root, pretrained, tmp_path, capsys):
    places = [str(pretrained), "--data", str(root / "train.csv"), "--out", str(tmp_path)]
    assert main(["transfer", *places, "--task", TASK, "--folds", "2"]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert f"r2       {results['r2']:.3f}" in capsys.readouterr().out
    assert min(results["r2"], results["baseline_r2"]) > 0.8
    assert results["gain"] == pytest.approx(results["r2"] - results["baseline_r2"])
    assert results["gain_interval"][0] < results["gain"] < results["gain_interval"][1]
    assert (results["metric"], results["test_images"]) == ("r2", 48)
    with pytest.raises(UserError, match="has no kNN probe"):
        transfer(pretrained, root / "train.csv", out=tmp_path, task=TASK, mode="knn")


def test_its_linear_probe_is_kept(root, pretrained, tmp_path):
    sets, out = (root / "train.csv", root / "val.csv"), tmp_path / "out"
    results = transfer(pretrained, *sets, out, task=TASK)
    scores = evaluate(out, sets[1], tmp_path / "scores")
    assert (scores["r2"], scores["mae"]) == pytest.approx((results["r2"], results["mae"]), abs=1e-4)
    page = write_report(out, tmp_path / "page.html").read_text()
    assert all(f"{results[key]:.3f}" in page for key in ("r2", "baseline_r2", "gain"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"task": "clases"}, "Choose from classes"),
        ({"task": "tests.toys.Line"}, "subclass of ssl_trainers.Task"),
        (
            {"task": "ssl_trainers.tasks.base.Task"},
            "lacks loss, metrics, names, read_targets, metric",
        ),
        ({"labels_per_class": 2}, "--labels-per-class is for classes"),
        ({"method": "bilevel"}, "bilevel learns classes"),
    ],
)
def test_unfit_settings_are_refused(root, tmp_path, given, message):
    usual = {"method": "supervised", "data": root / "train.csv", "out": tmp_path, "task": TASK}
    with pytest.raises(UserError, match=message):
        train(**usual | given)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("dim", "cannot be read.*dim"), ("inf", "finite"), ("", "line 3.*is empty")],
)
def test_bad_targets_are_refused(root, tmp_path, cell, message):
    manifest = write_manifest(tmp_path / "bad.csv", "train", [0.5, cell, 0.25])
    with pytest.raises(UserError, match=message):
        train("supervised", manifest, tmp_path / "run", task=TASK, image_root=root)


def test_the_default_task_changes_no_key():
    assert content_key(c=SupervisedConfig(task="classes")) == content_key(c=SupervisedConfig())
    assert SupervisedConfig().task is None
    assert "task" not in repr(FormerRepr(BilevelConfig()))


def test_the_bootstrap_resamples_groups_and_pairs_the_models():
    def scores(values, units):
        def metrics(targets, predictions):
            return {"mean": predictions.mean()}

        return BootstrapScores(values, values, units, 0 * units, metrics=metrics)

    values, rows = np.random.default_rng(0).normal(size=200), np.arange(200)
    margin = 1.96 * values.std() / 200**0.5
    expected = pytest.approx(values.mean() + np.array([-margin, margin]), abs=0.15 * margin)
    assert scores(values, rows).interval("mean") == expected
    assert scores(np.tile(values, 4), np.tile(rows, 4)).interval("mean") == expected
    gain, interval = scores(values + 1, rows).gain_over(scores(values, rows), "mean")
    assert [gain, *interval] == pytest.approx([1, 1, 1])


class Plain(Trainer[Config]):
    needs_labels = True
    task = "a name of its own"

    def build_model(self):
        layers = [keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(3)]
        self.network = keras.Sequential(layers, name="network")
        return [self.main_part("all", self.network)]

    def compute_losses(self, batch):
        return Outcome({"all": cross_entropy(self.network(batch.images), batch.labels)})

    def probabilities(self, batch):
        return keras.ops.softmax(self.network(batch.images))

    def evaluators(self):
        return [Classification()]


def test_a_classifier_without_a_task_predicts_classes(data, tmp_path):
    train(Plain, data / "train", run := tmp_path / "run", steps=2, batch_size=8)
    rows = read_csv(predict(run, data / "val", tmp_path / "found.csv"))
    accuracy = np.mean([row["path"].startswith(row["class"]) for row in rows])
    assert evaluate(run, data / "val", tmp_path / "scores")["accuracy"] == pytest.approx(accuracy)
    export(run, tmp_path / "model.keras")
    assert json.loads((tmp_path / "model.keras.json").read_text())["classes"] == list(CLASSES)
