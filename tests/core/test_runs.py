import errno
import shutil
import signal

import numpy as np
import pytest

from ssl_trainers import Interrupted, Outcome, TrainingDiverged, UserError, resume, train
from ssl_trainers.core.state import checkpoints
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training import loop
from ssl_trainers.utils import yaml_text
from ssl_trainers.utils.deferred import ops
from tests.clocks import TICKS_PER_SECOND
from tests.helpers import assert_same_bits, metrics, state, stripes, write_folder
from tests.toys import Line, Noisy, colours


@pytest.fixture
def images(tmp_path):
    return write_folder(tmp_path / "images", stripes(12, seed=0)[0])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.mark.parametrize("steps", [1, 7])
def test_short_runs_finish_and_save(images, out, steps):
    assert train(Line, images, out, steps=steps)["step"] == steps
    assert RunFolder(out).checkpoint().step == steps
    assert RunFolder(out).checkpoint().path.stat().st_mode == (out / "train.log").stat().st_mode
    assert metrics(out)[-1]["examples_per_second"] > 0
    assert f"step {steps}/{steps}" in (out / "train.log").read_text()


def test_fewer_images_than_a_batch(images, out):
    assert train(Line, images, out, steps=2, batch_size=64)["step"] == 2


def test_the_last_five_checkpoints_are_kept(images, out):
    train(Line, images, out, steps=12, checkpoint_every=1)
    assert RunFolder(out).checkpoints.steps() == [8, 9, 10, 11, 12]


def test_minutes_become_a_stored_length_and_timing_leaves_no_trace(images, out, tmp_path):
    steps = train(Noisy, images, out, minutes=0.002, schedule="cosine")["step"]
    assert RunFolder(out).read().total_steps == steps == round(0.12 * TICKS_PER_SECOND)
    assert train(Noisy, images, out, minutes=0.002, schedule="cosine")["step"] == steps
    train(Noisy, images, tmp_path / "fixed", steps=steps, schedule="cosine")
    assert_same_bits(state(out), state(tmp_path / "fixed"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_and_saves(images, out, tmp_path, monkeypatch, number):
    after_call, handler = loop.Loop._after_call, signal.getsignal(number)

    def signalled(self, *arguments):
        if self.step == 3:
            signal.raise_signal(number)
        after_call(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_after_call", signalled)
        with pytest.raises(Interrupted) as stop:
            train(Noisy, images, out, steps=6)
    assert (stop.value.code, RunFolder(out).checkpoint().step) == (128 + number, 3)
    assert signal.getsignal(number) is handler
    resume(out)
    train(Noisy, images, tmp_path / "whole", steps=6)
    assert_same_bits(state(out), state(tmp_path / "whole"))


@pytest.mark.parametrize("steps_per_call", [1, 4])
def test_an_infinite_loss_is_named_and_never_saved(images, out, steps_per_call):
    with pytest.raises(TrainingDiverged, match=r"step 7: losses/spike is inf.*Step 4 is saved"):
        train(
            Line,
            images,
            out,
            steps=9,
            fails_at=7,
            checkpoint_every=4,
            steps_per_call=steps_per_call,
        )
    assert RunFolder(out).checkpoint().step == 4
    assert "losses/spike is inf" in (out / "train.log").read_text()


def test_weights_that_are_not_finite_are_never_saved(images, out):
    class Cusp(Line):  # a finite loss with an infinite slope
        def compute_losses(self, batch):
            outputs = self.line(colours(batch))
            return Outcome({"line": ops.mean(ops.sqrt(outputs - ops.stop_gradient(outputs)))})

    with pytest.raises(TrainingDiverged, match="line/dense/kernel"):
        train(Cusp, images, out, steps=3)
    assert RunFolder(out).checkpoints.steps() == [0]


def test_lengthening_is_recorded_and_the_first_command_still_applies(images, out):
    train(Line, images, out, steps=2)
    assert resume(out, steps=5, towers=2)["step"] == 5
    (change,) = RunFolder(out).read().history
    assert change == {
        "at_step": 2,
        "total_steps": {"from": 2, "to": 5},
        "towers": {"from": 1, "to": 2},
    }
    assert train(Line, images, out, steps=2)["step"] == 5
    with pytest.raises(UserError, match="only lengthen"):
        resume(out, steps=3)


def test_other_settings_methods_and_data_are_refused(images, out):
    train(Line, images, out, steps=1)
    with pytest.raises(UserError, match="--seed is 0 there and 1 here"):
        train(Line, images, out, steps=1, seed=1)
    with pytest.raises(UserError, match="not rotation"):
        train("rotation", images, out, steps=1)
    write_folder(images, stripes(1, seed=9)[0])
    with pytest.raises(UserError, match="not the data"):
        resume(out, steps=2)


def test_moved_data_is_accepted(images, out, tmp_path):
    train(Line, images, out, steps=1)
    moved = shutil.move(images, tmp_path / "moved")
    assert resume(out, steps=2, data=moved)["step"] == 2


def test_a_run_inside_its_data_folder_resumes(images):
    train(Line, images, images / "run", steps=1)
    assert resume(images / "run", steps=2)["step"] == 2


def test_a_folder_that_is_no_run_is_left_alone(images, out):
    out.mkdir()
    (out / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match=r"not a run.*thesis\.tex"):
        train(Line, images, out)
    (out / "config.yaml").write_text("mine: too")
    with pytest.raises(UserError, match="not a run"):
        train(Line, images, out)
    assert sorted(path.name for path in out.iterdir()) == ["config.yaml", "thesis.tex"]


def test_a_second_writer_is_refused(images, out):
    with RunFolder(out).locked(), pytest.raises(UserError, match="Another process"):
        train(Line, images, out)


def test_a_newer_format_asks_for_an_upgrade(images, out):
    train(Line, images, out, steps=1)
    content = yaml_text.load_record(out / "config.yaml")
    (out / "config.yaml").write_text(yaml_text.dump(content | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        resume(out)


def test_a_truncated_checkpoint_falls_back_and_doubles_no_line(images, out, messages):
    train(Noisy, images, out, steps=4, checkpoint_every=2, log_every=1)
    whole, newest = state(out), RunFolder(out).checkpoints.file(4)
    newest.write_bytes(newest.read_bytes()[:-9])
    with (out / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "lo')
    resume(out)
    assert "Falling back" in messages.text
    assert_same_bits(state(out), whole)
    assert [line["step"] for line in metrics(out)] == [1, 2, 3, 4]


def test_a_full_disk_keeps_the_earlier_checkpoints(images, out, monkeypatch):
    train(Line, images, out, steps=1)

    def fill_the_disk(_, path, __):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", fill_the_disk)
    with pytest.raises(UserError, match="make room"):
        resume(out, steps=2)
    assert len(list((out / "checkpoints").iterdir())) == 2


def test_streaming_gives_the_bits_of_the_cache(images, out, tmp_path):
    (images / "005.png").write_bytes(b"damaged")
    train(Noisy, images, out, steps=4, cache_gb=0)
    train(Noisy, images, tmp_path / "cached", steps=4)
    assert "streamed" in (out / "train.log").read_text()
    assert_same_bits(state(out), state(tmp_path / "cached"))


def test_a_file_that_changes_under_a_streamed_run_stops_it_saved(images, out, monkeypatch):
    after_call = loop.Loop._after_call

    def meddling(self, *arguments):
        if self.step == 2:
            write_folder(images, stripes(1, seed=9)[0])
        after_call(self, *arguments)

    monkeypatch.setattr(loop.Loop, "_after_call", meddling)
    with pytest.raises(UserError, match=r"000\.png changed"):
        train(Line, images, out, steps=50, cache_gb=0)
    assert 2 <= RunFolder(out).checkpoint().step < 50


def test_config_file_lies_under_the_arguments(images, out, tmp_path):
    (tmp_path / "settings.yaml").write_text("epochs: 9\nseed: 3\nbatch_size: 2\n")
    train(Line, images, out, config=tmp_path / "settings.yaml", steps=1, batch_size=4)
    settings = RunFolder(out).read().settings
    assert [settings[key] for key in ("epochs", "steps", "seed", "batch_size")] == [None, 1, 3, 4]


def test_validation_is_logged_and_changes_no_weight(data, pretrained, out):
    results = train(
        "rotation", data / "train", out, val_data=data / "val", steps=4, width=0.25, batch_size=8
    )
    assert metrics(out)[-1]["validation/accuracy"] == results["validation"]["accuracy"]
    assert_same_bits(state(out), state(pretrained))
    assert np.isfinite(results["loss"])
