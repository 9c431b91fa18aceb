import re
import shutil

import pytest

from ssl_trainers.cli.main import COMMANDS, main
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.trainers.registry import METHODS
from tests.helpers import finish, start, stripes, write_folder

NO_FRAMEWORKS = "sys.modules.update(keras=None, tensorflow=None, jax=None)"


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def test_a_users_session_without_labels(data, tmp_path, capsys):
    flat, run = write_folder(tmp_path / "flat", stripes(5, seed=0)[0]), tmp_path / "run"
    tiny = ["--width", "0.125", "--batch-size", "8", "--no-mirror", "--colour-jitter", "true"]
    assert cli("inspect", flat) == 0
    assert cli("train", "rotation", "--data", flat, "--out", run, "--epochs", 2, *tiny) == 0
    assert cli("resume", run, "--steps", 3) == 0
    assert cli("evaluate", run, "--data", flat, "--out", tmp_path / "scores") == 0
    assert cli("embed", run, "--data", flat, "--out", tmp_path / "emb.h5") == 0
    sets = ["--data", data / "train", "--val-data", data / "val"]
    assert (
        cli("transfer", run, *sets, "--out", tmp_path / "knn", "--mode", "knn", "--layers", "all")
        == 0
    )
    printed = capsys.readouterr().out
    for line in ("5 without a class", "finished at step 2", "accuracy: ", "emb.h5", "random start"):
        assert line in printed
    settings = RunFolder(run).read().settings
    assert (settings["mirror"], settings["colour_jitter"]) == (False, True)


def test_help_needs_no_framework():
    commands = [*COMMANDS, *(f"train {method}" for method in METHODS)]
    every_command = f"""
from contextlib import suppress
from ssl_trainers.cli.main import main
for command in {commands}:
    with suppress(SystemExit):
        main([*command.split(), "--help"])"""
    output = finish(start("--help", prelude=NO_FRAMEWORKS + every_command))
    assert output.count("usage: ssl-trainers") == len(commands) + 1


@pytest.mark.parametrize(
    ("command", "main_flag", "line"),
    [
        ("transfer", "--labels-per-class N", "--learning-rates X [X ...]"),
        ("transfer", "--mode knn|linear|finetune", "--group-by COLUMN"),
        ("train simclr", "--init PATH", "--temperature X"),
        ("train simclr", "--model NAME", "--mirror [true|false]"),
        ("sample", "--count N", "--checkpoint STEP"),
    ],
)
def test_help_puts_the_main_flags_first_and_shows_types(command, main_flag, line, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    first, rest = re.split("^other arguments:", capsys.readouterr().out, flags=re.MULTILINE)
    assert f"\n  {main_flag}" in first
    assert f"\n  {line}" in rest


def test_help_shows_what_a_command_requires_and_which_names_a_flag_takes(capsys):
    for command in (["embed"], ["train", "mae"]):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "usage: ssl-trainers embed RUN --data DATA --out FILE.h5 [flags]" in printed
    assert "one of adam, sgd," in printed


def test_inspect_needs_no_framework(data, tmp_path):
    assert "across (7)" in finish(
        start("inspect", data / "val", "--out", tmp_path, prelude=NO_FRAMEWORKS)
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tarin", "invalid choice"),
        ("train --data {train} --out {out}", "Name the method first"),
        ("train rotaton --data {train} --out {out}", "Choose from autoencoder"),
        ("train no.such.Method --data {train} --out {out}", "cannot be imported"),
        ("train rotation --out {out}", "--data"),
        ("train rotation --data {tmp}/missing --out {out}", "missing does not exist"),
        ("train rotation --data {tmp}/empty --out {out}", "holds no images"),
        ("train rotation --data {root} --out {out}", "'train' beside 'val'"),
        ("train rotation --data {train} --out {out} --batchsize 3", "nearest is --batch-size"),
        ("train rotation --data {train} --out {out} --config {tmp}/bad.yaml", "'lerning_rate'"),
        ("train rotation --data {train} --out {out} --config {tmp}/none.yaml", "cannot be read"),
        ("train rotation --data {train} --out {out} --steps -1", "at least 1"),
        ("train rotation --data {train} --out {out} --towers 5", "multiple of 5"),
        ("train rotation --data {train} --out {out} --init {tmp}/none", "--init"),
        ("train rotation --data {train} --out {tmp}/bad.yaml", "is a file"),
        ("train lci --data {train} --out {out} --batch-size 5", "multiple of 2"),
        ("train lci --data {train} --out {out} --image-size 8", "12 or more"),
        ("train autoencoder --data {train} --out {out} --image-size 20", "divisible by 8"),
        ("train supervised --data {train}/down --out {out}", "no labels"),
        ("train supervised --data {train} --val-data {tmp}/more --out {out}", "lacks: wavy"),
        ("transfer {run} --data {train} --val-data {tmp}/more --out {out}", "lacks: wavy"),
        ("transfer {run} --data {train} --val-data {train}/down --out {out}", "no labels"),
        ("evaluate {tmp}/empty --data {train} --out {out}", "no config.yaml"),
        ("evaluate {run} --data {train} --out {out} --ten-crop", "for classifiers"),
        ("evaluate {run} --data {train} --out {tmp}/bad.yaml/out", "can be written"),
        ("embed {run} --data {train} --out {tmp}", "is a folder"),
        ("train gan --data {train} --out {out} --image-size 20", "divisible by 8"),
        ("train spot-artifacts --data {train} --out {out}", "needs a trained autoencoder"),
        ("train video-speed --data {train} --out {out} --model resnet18", "one of motion4"),
        ("train video-speed --data {tmp}/empty --out {out}", "holds no videos"),
        ("train rotation --data {tmp}/clips --out {out}", "holds videos, not images"),
        ("train video-speed --data {tmp}/clips --out {out}", "a.mp4"),
        ("sample {run} --out {out}", "generates no images"),
        ("score --real {train} --fake {run} --out {out}", "generates no images"),
        ("score --real {train} --fake {train} --out {out} --checkpoint 1", "not a run"),
        ("score --real {train} --fake {train} --out {out} --extractor vgg", "Give dinov2"),
        ("score --real {train} --fake {train} --out {out} --extractor {tmp}/w.pth", "pickle"),
        (
            "score --real {train} --fake {train} --out {out} --extractor {tmp}/bad.yaml",
            "not a safe",
        ),
        ("embed {run} --data {train} --out {out} --checkpoint best", "best does not exist"),
        ("resume {out}", "does not exist"),
        ("predict {run} --data {train} --out {out}", "knows no classes"),
        ("export {run} --out {out}.h5", "tells no format"),
        ("transfer {run} --data {train} --out {out} --group-by patient", "path,label,patient"),
        ("train simclr --data {train} --out {out} --image-channels 4", "Count from 1"),
        ("train simclr --data {train} --out {out} --image-levels 9 1", "takes pairs"),
        ("train simclr --data {train} --out {out} --retrain", "Name one as --init"),
        ("evaluate {run} --data {train} --out {out} --callbacks no.such", "cannot be imported"),
        ("check rotation --checks speed", "Choose from trains"),
    ],
)
def test_mistakes_get_one_message_before_any_engine_starts(
    command, message, data, pretrained, tmp_path, capsys, monkeypatch
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "w.pth").touch()
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "a.mp4").touch()
    (tmp_path / "bad.yaml").write_text("lerning_rate: 1")
    shutil.copytree(data / "val" / "down", tmp_path / "more" / "wavy")
    monkeypatch.setattr(Compute, "start", None)
    places = {"root": data, "train": data / "train", "run": pretrained, "tmp": tmp_path}
    assert cli(*command.format(out=tmp_path / "out", **places).split()) == 2
    (error,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("error: "))
    assert message in error
    assert not (tmp_path / "out").exists()
