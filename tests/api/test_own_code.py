"""A user's configs, networks, data sets and hooks."""

import h5py
import numpy as np
import pytest
from PIL import Image

from ssl_trainers import (
    Hook,
    UserError,
    check,
    convert_range,
    embed,
    features,
    resume,
    train,
)
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources.python_data import store
from ssl_trainers.utils import yaml_text
from tests.helpers import ROOT, SAMPLE, assert_same_bits, metrics, state, stripes
from tests.toys import Diary, Line, Noisy, Squares

IMAGES, LABELS = stripes(10, seed=0)


def test_one_file_names_everything_and_the_stored_one_repeats_the_run(tmp_path, capsys):
    base = {
        "method": "rotation",
        "model": "tests.toys.small_network",
        "data": "tests.toys.Squares",
        "image_key": "frame/rgb",
        "options": {"count": 6, "network": {"channels": 4}},
        "batch_size": "{options/count}",
        "steps": 9,
    }
    (tmp_path / "base.yaml").write_text(yaml_text.dump(base))
    (tmp_path / "short.yaml").write_text("steps: 2")
    files, run = [f"{tmp_path}/{name}.yaml" for name in ("base", "short")], tmp_path / "run"
    command = ["train", "--config", *files, "--out", str(run), "--options/network/channels", "6"]
    assert main(command) == 0
    record = RunFolder(run).read()
    assert (record.data.count, record.settings["batch_size"], record.total_steps) == (6, 6, 2)
    assert features(run, IMAGES).shape == (10, 6)
    assert (run / "code/tests/toys.py").read_text() == (ROOT / "tests/toys.py").read_text()

    train(config=run / "config.yaml", out=tmp_path / "again")
    assert_same_bits(state(run), state(tmp_path / "again"))
    assert main([*command, "--options/network/channels=7"]) == 2
    assert "may be given once" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["model", "data", "hooks"])
def test_a_bad_path_is_named_before_training(tmp_path, name):
    with pytest.raises(UserError, match=r"tests\.toys\.Missing cannot be imported"):
        train(
            **{
                "method": "rotation",
                "data": IMAGES,
                "out": tmp_path / "run",
                name: "tests.toys.Missing",
            }
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "data",
    [
        (IMAGES, LABELS),
        {"images": IMAGES, "labels": LABELS},
        list(zip(IMAGES, LABELS, strict=True)),
        [(Image.fromarray(image), str(n % 3)) for n, image in enumerate(IMAGES)],
        [(image.transpose(2, 0, 1), n % 3) for n, image in enumerate(IMAGES)],
        [{"image": lambda image=image: image, "label": n % 3} for n, image in enumerate(IMAGES)],
    ],
)
def test_every_form_of_data_is_the_same_set(data):
    found = open_images(store(data))
    np.testing.assert_array_equal(found.take(np.arange(10)), IMAGES)
    assert found.labels.tolist() == LABELS.tolist()


def test_further_values_of_a_data_set_reach_the_batch():
    found = open_images(store(Squares(), "frame/rgb", "pid")).annotations_at(np.array([3, 7]))
    assert (found["index_"].tolist(), found["pose/angle"].tolist()) == (
        [3, 7],
        pytest.approx([0.3, 0.7]),
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (iter(IMAGES), "a length and an index"),
        ([], "empty"),
        ({"x": IMAGES}, "holds x. Name an array 'images'"),
        (np.zeros(3), "'images' in the data has shape"),
        ((IMAGES, LABELS[:3]), "'labels' in the data has shape"),
        (Squares(), "no 'image', but frame/rgb"),
    ],
)
def test_unfit_data_is_named(data, message):
    with pytest.raises(UserError, match=message):
        store(data)


def test_a_run_on_arrays_resumes_without_them(tmp_path):
    train(Noisy, IMAGES, tmp_path, steps=1)
    assert resume(tmp_path, steps=2)["step"] == 2


@pytest.mark.parametrize("name", ["-1->1", "0->1", "0->255"])
def test_features_have_a_row_each_in_any_range_and_batch(pretrained, name):
    expected = features(pretrained, IMAGES[:7], batch_size=50)
    given = convert_range(IMAGES[:7], "0->255", name)
    for data, size in ((given, 3), (list(given), 1)):
        found = features(pretrained, data, image_range=name, batch_size=size)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert expected.shape == (7, 64)


def test_an_extractor_repeats_grey_and_drops_further_channels(light):
    grey = IMAGES[:7, ..., 0]
    expected = features("light", np.stack([grey] * 3, axis=-1))
    for images in (grey, np.stack([grey, grey, grey, 255 - grey], axis=-1)):
        np.testing.assert_allclose(features("light", images, batch_size=3), expected, atol=1e-4)
    assert expected.shape == (7, 512)


def test_embeddings_carry_a_data_sets_identities(pretrained, tmp_path):
    keys = {"image_key": "frame/rgb", "label_key": "pid"}
    with h5py.File(embed(pretrained, Squares(), tmp_path / "a.h5", **keys)) as file:
        assert list(file["identities"].asstr()) == ["0", "1"] * 5


@pytest.mark.parametrize("steps_per_call", [1, 4])
def test_hooks_see_steps_and_epochs_and_change_nothing(tmp_path, steps_per_call):
    Diary.entries.clear()
    given = {"steps": 7, "batch_size": 4, "steps_per_call": steps_per_call}
    train(Line, IMAGES, tmp_path / "hooked", hooks="tests.toys.Diary", hook_every=2, **given)
    assert " ".join(Diary.entries) == "(0 <0 2> <2 0) (1 4> <4 6> 1) (2 <6 2)"
    train(Line, IMAGES, tmp_path / "plain", **given)
    assert_same_bits(state(tmp_path / "hooked"), state(tmp_path / "plain"))


def test_after_an_exception_the_step_is_saved_and_hooks_are_told(tmp_path):
    class Failing(Hook):
        def after_step(self, status):
            if status.step == 3:
                raise KeyError("mine")

        def on_exception(self, status, error):
            self.seen = RunFolder(status.run).checkpoint().step, error.args

    with pytest.raises(KeyError, match="mine"):
        train(Noisy, IMAGES, tmp_path, steps=6, log_every=1, hooks=[hook := Failing()])
    assert hook.seen == (3, ("mine",))
    resume(tmp_path)
    assert [line["step"] for line in metrics(tmp_path)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("batch_size", "count"), [(1, 5), (4, 10)])
def test_debug_takes_ten_steps_on_five_batches(tmp_path, monkeypatch, batch_size, count):
    monkeypatch.chdir(tmp_path)
    assert train(Line, IMAGES, debug=True, epochs=99, batch_size=batch_size)["step"] == 10
    (run,) = (tmp_path / "runs/debug").iterdir()
    assert RunFolder(run).read().data.count == count


def test_retraining_keeps_all_state_and_starts_at_zero(tmp_path):
    train(Line, IMAGES, tmp_path / "first", steps=3, pull=2)
    before = state(tmp_path / "first")
    train(Line, IMAGES, tmp_path / "second", init=tmp_path / "first", retrain=True, steps=2)
    assert_same_bits(state(tmp_path / "second", 0), before)
    assert_same_bits(state(tmp_path / "first"), before)
    assert RunFolder(tmp_path / "second").read().settings["pull"] == 2


def test_the_example_conforms(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    quick = ["trains", "montages"]
    assert check("halves.Halves", checks=quick) == dict.fromkeys(quick, "passed")


@pytest.mark.slow
def test_the_example_passes_every_check_learns_and_is_compared(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(ROOT / "examples")
    assert main(["check", "halves.Halves"]) == 0
    sets = ["--data", str(SAMPLE / "train.npz"), "--val-data", str(SAMPLE / "test.npz")]
    flags = ["--methods", "halves.Halves", "--minutes", "0.05", "--width", "0.5"]
    assert main(["compare", *sets, *flags, "--out", str(tmp_path)]) == 0
    lines = metrics(tmp_path / "halves.Halves")
    assert lines[-1]["loss"] < lines[0]["loss"] / 2


def test_check_names_everything_that_fails():
    with pytest.raises(AssertionError, match=r"(?s)montages: .*channels: With 1 channels"):
        check(Noisy, checks=["trains", "montages", "channels"])
