"""The folder that `transfer` writes is a run, which predicts as the probe that was measured."""

import json
import shutil

import numpy as np
import pytest

from ssl_trainers import (
    UserError,
    evaluate,
    export,
    features,
    models,
    predict,
    resume,
    train,
    transfer,
    write_report,
)
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.report.contents import gather
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.tasks.classifiers import logistic_regression, nearest_neighbours
from ssl_trainers.trainers.pretext.rotation import Rotation
from ssl_trainers.utils.deferred import keras
from tests.footage import drifting, write_video
from tests.helpers import (
    ROOT,
    bands,
    numpy,
    read_csv,
    state,
    stripes,
    weights_or_skip,
    write_folder,
    write_tiffs,
)

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
STORED = ROOT / "tests/stored/format-1"
QUICK = {"mode": "knn", "baseline": False}


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    """They would take most of the time."""
    monkeypatch.setattr("ssl_trainers.tasks.classes.plot_confusion", lambda *_: None)


def noisy(count, seed):
    """A third of the labels are random, so that no classifier is perfect."""
    (images, labels), random = stripes(count, seed), np.random.default_rng(seed)
    return images, np.where(random.random(count) < 1 / 3, random.integers(3, size=count), labels)


def probabilities(run, data, out, **settings):
    rows = read_csv(predict(run, data, out, all_classes=True, **settings))
    return np.array([list(row.values())[3:] for row in rows], float)


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": ["conv2", "conv3"], "crop": 0.75, "labels_per_class": 4, "image_size": 24},
        {"mode": "knn", "layers": "conv3", "pool": False, "neighbours": 5, "class_weights": True},
        {"augment": True, "layers": ["conv1", "conv3"], "steps": 5, "learning_rates": 0.01},
    ],
    ids=["linear", "knn", "augmented"],
)
def test_every_command_takes_it_without_its_source(settings, pretrained, tmp_path):
    source, out = shutil.copytree(pretrained, tmp_path / "source"), tmp_path / "out"
    tested = noisy(60, seed=1)
    results = transfer(source, noisy(40, seed=0), tested, out, baseline=False, **settings)
    shutil.rmtree(source)
    shutil.rmtree(out / "probe", ignore_errors=True)

    scores = evaluate(out, tested, tmp_path / "scores")
    assert scores["per_class_accuracy"] == results["per_class_accuracy"]
    assert scores["accuracy"] == results["accuracy"] < 1
    side = settings.get("image_size", 16)
    images = stripes(5, seed=2, side=side)[0]
    model = keras.saving.load_model(export(out, tmp_path / "model.keras"))
    expected = probabilities(out, images, tmp_path / "found.csv")
    np.testing.assert_allclose(numpy(model(images.astype("f4"))), expected, atol=1e-4)
    np.testing.assert_array_equal(
        features(out, images), features(pretrained, images, image_size=side)
    )
    with pytest.raises(UserError, match="fitted by 'transfer', and cannot be trained or resumed"):
        resume(out)
    with pytest.raises(UserError, match="probe, not supervised"):
        train("supervised", tested, out)


@pytest.mark.parametrize(
    ("mode", "fit"), [("linear", logistic_regression), ("knn", nearest_neighbours)]
)
def test_cross_validation_keeps_the_probe_of_all_labels(
    mode, fit, pretrained, tmp_path, monkeypatch
):
    monkeypatch.setattr("ssl_trainers.tasks.classifiers.PENALTIES", [3])
    monkeypatch.setattr("ssl_trainers.tasks.classifiers.NEIGHBOURS", [3])
    images, labels = noisy(30, seed=0)
    transfer(pretrained, (images, labels), out=tmp_path / "out", mode=mode, baseline=False)
    queries = stripes(9, seed=1)[0]
    known, asked = np.split(features(pretrained, np.concatenate([images, queries])), [30])
    found = probabilities(tmp_path / "out", queries, tmp_path / "found.csv")
    np.testing.assert_allclose(found, next(fit(known, labels, [3]))(asked), atol=2e-3)


def test_of_neighbours_that_tie_the_first_win_in_the_network_too():
    gallery, labels = np.eye(2, dtype="f4")[np.arange(40) % 2], np.arange(40) // 4
    head = models.neighbours_head(2, 40, 10, neighbours=3, temperature=0.07)
    head.set_weights([gallery.T, np.eye(10)[labels]])
    for classify in (next(nearest_neighbours(gallery, labels, [3])), lambda x: numpy(head(x))):
        np.testing.assert_allclose(classify(gallery[:1]), [[2 / 3, 1 / 3, *[0] * 8]], atol=1e-6)


def test_a_tiled_image_is_judged_by_its_mean_features(tmp_path, monkeypatch):
    train("rotation", bands(8, seed=0), tmp_path / "run", steps=1, width=0.125, batch_size=4)
    tiles, labels = bands(48, seed=1)
    files = write_tiffs(tmp_path / "files", np.concatenate([tiles[:24], tiles[24:]], 2), labels)
    fitted, fit = [], FrozenProbes.fit
    monkeypatch.setattr(FrozenProbes, "fit", lambda *a, **k: fitted.append(r := fit(*a, **k)) or r)
    transfer(tmp_path / "run", files, files, tmp_path / "out", neighbours=3, **QUICK)
    expected = fitted[0][0]["features"].predict(features(tmp_path / "run", files))
    found = probabilities(tmp_path / "out", files, tmp_path / "found.csv")
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_video_is_judged_by_its_mean_features(tmp_path):
    for number in range(4):
        write_video(
            tmp_path / f"videos/{number % 2}/{number}.mp4", drifting(40, number, number % 2)
        )
    source, videos, out = STORED / "video-speed", tmp_path / "videos", tmp_path / "out"
    results = transfer(source, videos, videos, out, baseline=False)
    assert ("retrieval" in results, "baseline_retrieval" in results) == (True, False)
    known, penalty = features(source, videos), results["chosen"]["penalty"]
    expected = next(logistic_regression(known, np.array([0, 0, 1, 1]), [penalty]))(known)
    np.testing.assert_allclose(probabilities(out, videos, tmp_path / "a.csv"), expected, atol=1e-3)
    assert keras.saving.load_model(export(out, tmp_path / "a.keras")).output_shape == (None, 2)


def test_a_repeat_replaces_the_probe_and_nothing_else(pretrained, data, tmp_path, monkeypatch):
    sets, out = (data / "train", data / "val"), tmp_path / "project"
    write_folder(out / "photos", stripes(2, seed=0)[0])
    transfer(pretrained, *sets, out, baseline=False)
    assert "probe/logits/kernel" in state(out)
    assert transfer(pretrained, *sets, out, **QUICK) == transfer(pretrained, *sets, out, **QUICK)
    assert "probe/logits/kernel" not in state(out)
    assert len(open_images(tmp_path, (16, 16))) == 2  # The user's images are not passed over.

    for source, checkpoint in ((out, None), (pretrained, RunFolder(out).checkpoints.file(0))):
        with pytest.raises(UserError, match="is a run"):
            transfer(source, *sets, out, checkpoint=checkpoint)
    with pytest.raises(UserError, match="is a run"):
        transfer(out, *sets, pretrained)
    with pytest.raises(UserError, match="is a run"):
        evaluate(pretrained, sets[1], out)

    monkeypatch.setattr("ssl_trainers.evaluation.transfer.kept.MOST_NEIGHBOUR_BYTES", 1000)
    assert "Give --mode linear" in transfer(pretrained, *sets, out, **QUICK)["warnings"][0]
    assert {path.name for path in out.iterdir()} == {"photos", "results.json"}


@pytest.mark.parametrize("name", ["config.yaml", "checkpoints/step-0.safetensors"])
def test_a_users_file_outranks_the_probe(name, pretrained, data, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("method: probe")
    results = transfer(pretrained, data / "train", data / "val", tmp_path, **QUICK)
    assert "is in its way" in results["warnings"][0]
    assert path.read_text() == "method: probe"
    assert list(gather([tmp_path]).transfers) == [tmp_path.name]


class Inverting(Rotation):
    def test_view(self, images):
        return -images


def test_a_backbone_that_needs_its_method_is_not_kept(data, tmp_path):
    train(Inverting, data / "val", tmp_path / "run", steps=1, width=0.125, batch_size=4)
    results = transfer(tmp_path / "run", data / "train", data / "val", tmp_path / "out", **QUICK)
    assert "its features differ" in results["warnings"][-1]
    assert not RunFolder(tmp_path / "out").exists()


def test_without_a_baseline_nothing_shows_a_gain(pretrained, data, tmp_path, capsys):
    given = [pretrained, "--data", data / "train", "--test-data", data / "val", "--mode", "knn"]
    given += ["--layers", "conv4", "features", "--out"]
    assert main(["transfer", *map(str, [*given, tmp_path / "alone", "--no-baseline"])]) == 0
    printed = capsys.readouterr().out
    assert main(["transfer", *map(str, [*given, tmp_path / "both"])]) == 0
    alone, both = (RunFolder(tmp_path / name).results() for name in ("alone", "both"))
    assert all(both[key] == value for key, value in alone.items() if key != "test")

    page = write_report(tmp_path / "alone", tmp_path / "page.html").read_text()
    tables = [path.read_text() for path in (tmp_path / "page-paper").glob("*.csv")]
    shown = page.partition("<h2>Transfers")[2]
    assert f"{alone['accuracy']:.3f}" in shown
    for text in (printed.replace(str(tmp_path), ""), json.dumps(alone), shown, *tables):
        assert not any(word in text for word in ("baseline", "random", " gain", '"gain', ">gain"))
    contents = gather([tmp_path / "alone", tmp_path / "both"])
    assert contents.runs == contents.rankings == []
    lines = Plots.of(contents).overview["Accuracy after transfer"].axes[0].lines
    assert [len(line.get_xdata()) for line in lines] == [4, 2]


@pytest.mark.slow
def test_a_cross_validated_augmented_probe_is_kept_again_and_can_be_fine_tuned(
    pretrained, data, tmp_path
):
    short = {"steps": 1, "batch_size": 8, "learning_rates": 0.01, "baseline": False}
    out, tuned = tmp_path / "out", tmp_path / "tuned"
    first, second = (
        transfer(pretrained, data / "train", out=out, augment=True, folds=2, **short) for _ in "ab"
    )
    assert first == second
    assert RunFolder(out).read().data.count == 48
    assert "gain" not in transfer(
        out, data / "train", data / "val", tuned, mode="finetune", **short
    )
    assert [path.name for path in tmp_path.glob("*/baseline")] == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dfgan", "dino", "mae", "metric", "spot-artifacts", "wsci"])
def test_the_backbone_of_each_family_is_kept(method, tmp_path):
    tested = noisy(30, seed=1)
    results = transfer(STORED / method, noisy(30, seed=0), tested, tmp_path / "out", **QUICK)
    scores = evaluate(tmp_path / "out", tested, tmp_path / "scores")
    assert scores["per_class_accuracy"] == results["per_class_accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "a.onnx"])
def test_neighbours_in_other_formats(name, pretrained, data, tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    transfer(pretrained, data / "train", data / "val", tmp_path / "out", neighbours=5, **QUICK)
    export(tmp_path / "out", tmp_path / name)
    assert json.loads((tmp_path / f"{name}.json").read_text())["difference"] < 1e-4


@pytest.mark.slow
def test_downloaded_weights_are_exported_and_kept(tmp_path, monkeypatch):
    name, images = weights_or_skip("timm/resnet18.a1_in1k"), stripes(3, seed=0, side=32)[0]
    model = keras.saving.load_model(export(name, tmp_path / "a.keras", image_size=32))
    expected = features(name, images, image_size=32)
    np.testing.assert_allclose(numpy(model(images.astype("f4"))), expected, atol=1e-3)

    tested, out = noisy(30, seed=1), tmp_path / "out"
    results = transfer(name, noisy(30, seed=0), tested, out, image_size=32, baseline=False)
    monkeypatch.delattr("ssl_trainers.core.state.init_sources._from_hub")
    assert evaluate(out, tested, tmp_path / "scores")["accuracy"] == results["accuracy"]
