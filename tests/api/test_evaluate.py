"""Outputs, callbacks, and following a run."""

import json
import shutil

import numpy as np
import pytest

from ssl_trainers import UserError, evaluate, train
from ssl_trainers.trainers.runs import following
from tests.helpers import pixels_of


@pytest.fixture(scope="module")
def autoencoder(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("autoencoder") / "run"
    train(
        "autoencoder", data / "train", run, steps=3, width=0.125, batch_size=2, checkpoint_every=1
    )
    return run


def errors(folder, inputs, outputs, config):
    assert (folder.name, config.batch_size, inputs[-1]["index_"]) == ("model_outputs", 2, 20)
    apart = np.array(outputs["reconstruction"][:]) - [one["image"] for one in inputs]
    return {"scalars": {"mse": np.mean(apart**2)}, "images": {"first": apart[0]}}


def test_outputs_are_files_that_callbacks_read(autoencoder, data, tmp_path):
    results = evaluate(autoencoder, data / "val", tmp_path, callbacks=[errors], batch_size=4)
    folder = tmp_path / "3" / "model_outputs"
    assert len(list(folder.glob("reconstruction_*.png"))) == 21
    assert pixels_of(folder / "reconstruction_000020.png").shape == (16, 16, 3)
    assert np.load(folder / "labels" / "mse.npy").mean() == pytest.approx(results["mse"])
    assert results["errors/mse"] == pytest.approx(results["mse"], rel=0.01)
    assert (tmp_path / "3" / "errors-first.png").exists()
    assert not (tmp_path / "3" / "INCOMPLETE").exists()


def test_an_interrupted_evaluation_is_marked(autoencoder, data, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(autoencoder, data / "val", tmp_path, callbacks=interrupt)
    assert (tmp_path / "3" / "INCOMPLETE").exists()
    with pytest.raises(UserError, match=r"--callbacks no\.where cannot be imported"):
        evaluate(autoencoder, data / "val", tmp_path, callbacks=["no.where"])


def test_a_damaged_result_of_a_series_is_computed_again(autoencoder, data, tmp_path):
    first = evaluate(autoencoder, data / "val", tmp_path, follow=True)
    (tmp_path / "3" / "results.json").write_text('{"mse": 0')
    assert evaluate(autoencoder, data / "val", tmp_path, follow=True) == first


def test_outputs_do_not_replace_a_folder_of_the_user(autoencoder, data, tmp_path):
    (mine := tmp_path / "3" / "model_outputs" / "mine").mkdir(parents=True)
    with pytest.raises(UserError, match="not written by 'evaluate'"):
        evaluate(autoencoder, data / "val", tmp_path, outputs=True)
    assert mine.exists()


def test_debug_cuts_the_set(autoencoder, data, tmp_path):
    assert evaluate(autoencoder, data / "val", tmp_path, debug=True)["test_images"] == 10


@pytest.mark.parametrize(("every", "expected"), [(True, [1, 2, 3]), (False, [1, 3])])
def test_a_follower_waits_and_evaluates_each_step_once(
    autoencoder, data, tmp_path, monkeypatch, every, expected
):
    live, seen = tmp_path / "live", []
    arrivals = [[], [1], [], [2, 3]]

    def train_meanwhile(_):
        for step in arrivals.pop(0):
            (live / "checkpoints").mkdir(parents=True, exist_ok=True)
            for name in ("config.yaml", f"checkpoints/step-{step}.safetensors"):
                shutil.copy(autoencoder / name, live / name)

    def note(folder, *_):
        seen.append(int(folder.parent.name))

    monkeypatch.setattr(following.time, "sleep", train_meanwhile)
    given = {"follow": True, "every_checkpoint": every, "callbacks": note}
    for _ in range(2):  # the second time, all is done
        results = evaluate(live, data / "val", tmp_path / "out", **given)
        assert (seen, arrivals, results["checkpoint_step"]) == (expected, [], 3)
    first = json.loads((tmp_path / "out/1/results.json").read_text())
    assert first == evaluate(live, data / "val", tmp_path / "one", follow=True, checkpoint=1)
