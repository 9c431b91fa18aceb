"""Runs whose folders were damaged or added to, and branches of runs."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ssl_trainers import UserError, resume, train
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.checkpoints import CheckpointFolder
from ssl_trainers.core.state.run_folder import RunFolder
from tests.helpers import assert_same_bits, metrics, state
from tests.toys import Noisy

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
SETTINGS = {"steps": 6, "checkpoint_every": 1, "log_every": 1, "schedule": "cosine"}


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    train(Noisy, data / "val", out, keep_checkpoints=0, **SETTINGS)
    return out


@pytest.fixture
def run(whole, tmp_path):
    return RunFolder(shutil.copytree(whole, tmp_path / "run"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-8] + bytes(8),
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b'"step":"2"', b'"step":"3"'),
        lambda content: content.replace(b"a/b", b"a/c"),
        lambda content: b"",
    ],
)
def test_a_damaged_checkpoint_is_passed_over_unless_it_is_named(tmp_path, messages, damage):
    run, values = RunFolder(tmp_path), np.arange(1, 7, dtype="f").reshape(2, 3).T
    for step in (1, 2):
        run.checkpoints.save(step, {"a/b": values, "count": np.array(7, "f")}, 1, 0)
    np.testing.assert_array_equal(run.checkpoint(2).read(["a/b"])["a/b"], values)
    newest = run.checkpoints.file(2)
    newest.write_bytes(damage(newest.read_bytes()))
    assert run.checkpoint().step == 1
    assert "Falling back" in messages.text
    with pytest.raises(UserError, match=r"step-2.* is (damaged|not a whole)"):
        run.checkpoint(2)
    run.checkpoints.file(1).unlink()
    with pytest.raises(UserError, match="No earlier one"):
        run.checkpoint()


def test_a_checkpoint_that_may_not_be_read_is_not_taken_for_damaged(run, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(UserError, match=r"step-6.*cannot be read \(Permission denied"):
        run.checkpoint()


def test_a_run_resumes_through_every_kind_of_damage(run, whole, messages):
    newest, folder = run.checkpoints.file(6), run.checkpoints.path
    newest.write_bytes(newest.read_bytes()[:-16] + bytes(16))
    lines = run.metrics_file.read_bytes().splitlines()
    lines[1:3] = b"\0\0\xff" + lines[1], b'{"step": "3"}', b"[]", b""
    run.metrics_file.write_bytes(b"\r\n".join(lines))
    run.results_file.write_text('{"step": 6, "lo')
    for name in (".ipynb_checkpoints", "step-9.safetensors"):
        (folder / name).mkdir()
    for name in (".nfs0001", "step-08.safetensors", ".step-6.safetensors.0a.partial", ".tmpa1B2c3"):
        (folder / name).touch()
    results = resume(run.path)
    assert_same_bits(state(run.path), state(whole))
    assert results == json.loads(run.results_file.read_text())
    assert [line["step"] for line in metrics(run.path)] == [1, 4, 5, 6]
    assert "metrics.jsonl: 2, 3, 4." in messages.text
    assert "results.json is damaged" in messages.text
    assert {path.name for path in folder.glob(".*")} == {".ipynb_checkpoints", ".nfs0001"}


def test_the_figures_of_an_earlier_step_never_stand_in_for_the_last(run):
    loss = metrics(run.path)[-1]["loss"]
    run.metrics_file.write_bytes(run.metrics_file.read_bytes()[:-9])
    assert resume(run.path)["loss"] == loss


def test_the_number_of_checkpoints_is_kept_until_another_is_given(run, data):
    run.checkpoints.file(6).unlink()
    train(Noisy, data / "val", run.path, **SETTINGS)
    assert run.checkpoints.steps() == list(range(7))
    resume(run.path, steps=7, keep_checkpoints=2)
    assert run.checkpoints.steps() == [6, 7]


def test_a_reader_follows_a_run_that_keeps_one_checkpoint(tmp_path, monkeypatch, messages):
    folder = CheckpointFolder(tmp_path)
    folder.save(2, {"a/b": np.ones(1, "f")}, 1, 0, kept=1)
    listings = iter([[1], [2], [2]])
    monkeypatch.setattr(folder, "steps", lambda: next(listings))
    assert (folder.newest().step, messages.text) == (2, "")


def test_a_branch_carries_on_from_its_checkpoint_and_leaves_the_run_alone(run, tmp_path):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    out = RunFolder(tmp_path / "branch")
    for _ in range(2):
        assert main(["resume", str(run.path), "--checkpoint", "3", "--out", str(out.path)]) == 0
    assert out.checkpoints.steps() == [3, 4, 5, 6]
    assert_same_bits(state(out.path), state(run.path))
    assert [line["loss"] for line in out.metrics()] == [line["loss"] for line in run.metrics()]
    origin = {"run": str(run.path.resolve()), "checkpoint": "3"}
    assert out.read().history == [{"at_step": 3, "branch_of": origin}]
    for given, complaint in [
        ({"checkpoint": 3}, "Give --out"),
        ({"checkpoint": 2, "out": out.path}, "holds another run"),
        ({"checkpoint": 2, "out": run.path}, "holds another run"),
        ({"checkpoint": 99, "out": tmp_path / "never"}, "does not exist"),
    ]:
        with pytest.raises(UserError, match=complaint):
            resume(run.path, **given)
    assert not (tmp_path / "never").exists()
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
