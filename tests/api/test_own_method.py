"""Methods and evaluators that are written outside the package, from public names alone."""

import ast
import importlib
import json

import keras
import numpy as np
import pytest

import ssl_trainers
from ssl_trainers import (
    DataSpec,
    UserError,
    check,
    evaluate,
    export,
    features,
    predict,
    sample,
    score,
    train,
    transfer,
)
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.random import Random
from tests.helpers import (
    CLASSES,
    ROOT,
    SAMPLE,
    assert_same_bits,
    metrics,
    numpy,
    pixels_of,
    read_csv,
    state,
    stripes,
    tensor,
)
from tests.toys import Line

EXAMPLES = ROOT / "examples"
TINY = {"steps": 2, "batch_size": 8, "width": 0.125}


@pytest.fixture(scope="module", autouse=True)
def _examples_on_the_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        yield


def code_of(name):
    """Return the example without its docstring."""
    return (EXAMPLES / name).read_text().split('"""\n\n', 1)[1]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_examples_import_public_names_alone(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ssl_trainers"):
            assert node.module == "ssl_trainers"
            assert {alias.name for alias in node.names} <= set(ssl_trainers.__all__)


@pytest.mark.parametrize("name", ["barlow_twins.py", "sparsity.py"])
def test_the_manual_shows_the_example_which_takes_twenty_lines(name):
    assert f"# {name}\n{code_of(name)}```" in (ROOT / "docs/writing-a-method.md").read_text()
    assert len(code_of(name).splitlines()) <= 20


def test_the_loss_of_barlow_twins_against_a_loop():
    example, data = importlib.import_module("barlow_twins"), DataInfo(16, 16, 16, 3)
    trainer = example.BarlowTwins(example.BarlowTwinsConfig(redundancy_weight=0.3), data)
    z = np.random.default_rng(0).normal(2, 3, (16, 2, 5)).astype(np.float32)
    c = {(i, j): np.corrcoef(z[:, 0, i], z[:, 1, j])[0, 1] for i, j in np.ndindex(5, 5)}
    invariance = sum((1 - c[i, j]) ** 2 for i, j in c if i == j)
    redundancy = sum(c[i, j] ** 2 for i, j in c if i != j)
    loss, terms = trainer.embedding_loss(tensor(z))
    found = [float(value) for value in (loss, terms["invariance"], terms["redundancy"])]
    assert found == pytest.approx([invariance + 0.3 * redundancy, invariance, redundancy], rel=1e-4)


@pytest.mark.slow
def test_barlow_twins_conforms_and_beats_the_random_start(tmp_path):
    method, checks = "barlow_twins.BarlowTwins", ["trains", "towers", "montages"]
    assert check(method, checks=checks) == dict.fromkeys(checks, "passed")
    run, sets = tmp_path / "run", (SAMPLE / "train.npz", SAMPLE / "test.npz")
    small = {"image_size": 16, "width": 0.5, "batch_size": 32, "views": 2, "min_crop_area": 0.6}
    assert train(method, sets[0], run, steps=500, precision="float32", **small)["warnings"] == []
    results = transfer(
        run, *sets, tmp_path / "probe", mode="knn", neighbours=5, labels_per_class=100
    )
    assert results["gain_interval"][0] > 0


@pytest.fixture(scope="module")
def gan(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("gan") / "run"
    train("dense_gan.DenseGAN", data / "train", run, score_images=0, **TINY)
    return run


def test_an_outside_gan_is_sampled_and_exported(gan, tmp_path):
    sample(gan, tmp_path / "samples", count=3)
    samples = np.stack([pixels_of(path) for path in (tmp_path / "samples").glob("0*.png")])
    assert samples.shape == (3, 16, 16, 3)
    assert len(np.unique(samples, axis=0)) == 3

    latents = np.random.default_rng(0).standard_normal((2, 32), np.float32)
    images = numpy(keras.saving.load_model(export(gan, tmp_path / "generator.keras"))(latents))
    weights = {name: w for name, w in sorted(state(gan).items()) if name.startswith("generator/")}
    b1, w1, b2, w2 = weights.values()
    expected = 127.5 * (1 + np.tanh((latents @ w1 + b1).clip(0) @ w2 + b2))
    np.testing.assert_allclose(images, expected.reshape(2, 16, 16, 3), atol=0.01)


def test_an_outside_gan_is_scored_as_its_samples_are(gan, data, tmp_path, light):
    sample(gan, tmp_path / "samples", count=24)
    of_run = score(data / "val", gan, tmp_path / "a", extractor="light", count=24)
    of_files = score(data / "val", tmp_path / "samples", tmp_path / "b", extractor="light")
    assert of_run["fid"] == pytest.approx(of_files["fid"], rel=1e-3)
    assert of_run["fid"] > 0


def test_an_outside_classifier_predicts_and_is_exported(data, tmp_path):
    run, settings = tmp_path / "run", TINY | {"steps": 60, "learning_rate": 0.01}
    results = train(
        "crop_classifier.CropClassifier", data / "train", run, val_data=data / "val", **settings
    )
    rows = read_csv(predict(run, data / "val", tmp_path / "predictions.csv"))
    accuracy = np.mean([row["path"].startswith(row["class"]) for row in rows])
    assert accuracy == pytest.approx(results["validation"]["accuracy"])
    assert accuracy > 0.6  # Chance is a third.

    model = keras.saving.load_model(export(run, tmp_path / "classifier.keras"))
    images = np.float32([pixels_of(data / "val" / row["path"]) for row in rows])
    probabilities = numpy(model(images))
    assert [CLASSES[n] for n in probabilities.argmax(axis=1)] == [row["class"] for row in rows]
    expected = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(probabilities.max(axis=1), expected, atol=1e-4)


def sparsity_of(run, images):
    sizes = np.abs(features(run, images))
    return pytest.approx(np.mean(sizes < 0.1 * sizes.mean()), abs=0.005)


def test_an_evaluator_that_a_trainer_lists_is_logged_stored_and_reported(data, tmp_path):
    class Listing(importlib.import_module("crop_classifier").CropClassifier):
        def evaluators(self):
            return [*super().evaluators(), importlib.import_module("sparsity").Sparsity()]

    run = tmp_path / "run"
    results = train(Listing, data / "train", run, val_data=data / "val", **TINY)
    expected = sparsity_of(run, data / "val")
    assert metrics(run)[-1]["validation/sparsity"] == expected
    assert results["validation"].keys() == {"accuracy", "sparsity"}
    assert results["validation"]["sparsity"] == expected
    assert evaluate(run, data / "val", tmp_path / "scores")["sparsity"] == expected


def test_train_and_evaluate_take_an_evaluator_by_its_path(data, tmp_path):
    run, val, named = tmp_path / "run", str(data / "val"), ["--evaluators", "sparsity.Sparsity"]
    flags = ["--data", str(data / "train"), "--val-data", val, "--steps", "2", "--width", "0.125"]
    assert main(["train", "rotation", *flags, "--out", str(run), *named]) == 0
    assert main(["evaluate", str(run), "--data", val, "--out", str(tmp_path / "out"), *named]) == 0
    trained, evaluated = (
        json.loads((folder / "results.json").read_text()) for folder in (run, tmp_path / "out")
    )
    assert trained["validation"]["sparsity"] == evaluated["sparsity"] == sparsity_of(run, val)
    assert "accuracy" in evaluated


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("tests.toys.Diary", "not a subclass of ssl_trainers.Evaluator"),
        ("ssl_trainers.trainers.metric.evaluator.Retrieval", "needs arguments"),
    ],
)
def test_an_unfit_evaluator_is_named(pretrained, data, tmp_path, path, complaint):
    with pytest.raises(UserError, match=f"--evaluators {path} .*{complaint}"):
        evaluate(pretrained, data / "val", tmp_path / "scores", evaluators=[path])


def test_a_data_spec_chooses_the_side_the_examples_and_the_batches(tmp_path):
    class FirstFourOdd(DataSpec):
        def default_side(self, typical):
            return typical // 2

        def training_examples(self, images):
            return images.subset(np.arange(1, len(images), 2))

        def sampler(self, images):
            return lambda number: np.arange(self.config.batch_size)

    class Choosy(Line):
        data_spec_class = FirstFourOdd

    images, _ = stripes(12, seed=0)
    others = np.zeros_like(images)
    others[1:8:2] = images[1:8:2]
    for name, pixels in (("a", images), ("b", others)):
        train(Choosy, pixels, tmp_path / name, steps=3, batch_size=4)
    assert_same_bits(state(tmp_path / "a"), state(tmp_path / "b"))
    assert RunFolder(tmp_path / "a").read().data.height == 8


def test_crops_take_a_side_or_a_pair_and_refuse_what_cannot_be_cut():
    images, random = tensor(np.float32(stripes(2, seed=0)[0])), Random(tensor(np.uint32([0, 1])))
    for size, shape in ((6, (2, 6, 6, 3)), ([4, 16], (2, 4, 16, 3))):
        assert ssl_trainers.central_crop(images, size).shape == shape
        assert ssl_trainers.random_crop(images, random, size).shape == shape
        assert ssl_trainers.random_resized_crop(images, random, size).shape == shape
    with pytest.raises(UserError, match="17 by 17 does not fit into images of 16 by 16"):
        ssl_trainers.random_crop(images, random, 17)
    with pytest.raises(UserError, match="0 by 4 does not fit"):
        ssl_trainers.central_crop(images, (0, 4))
    with pytest.raises(UserError, match="two rising shares"):
        ssl_trainers.random_resized_crop(images, random, 8, (20, 100))
    mirrored = ssl_trainers.random_mirror(images, random, probability=1)
    np.testing.assert_array_equal(numpy(mirrored), numpy(images)[:, :, ::-1])
