import json
import re
import shlex
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from ssl_trainers import Interrupted, TrainingDiverged, UserError, sweep, transfer, write_report
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.compare import scoring
from ssl_trainers.evaluation.compare.ranking import Score
from ssl_trainers.evaluation.sweep import trials, worker
from ssl_trainers.trainers.runs import launch
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.locks import acquire
from tests.helpers import (
    ROOT,
    finish,
    read_csv,
    saved_beyond,
    start,
    stripes,
    wait_until,
    write_folder,
)

HANG = """
import time
from ssl_trainers import Hook
Hook.before_step = lambda _, status: time.sleep(900 * status.step)
"""


@pytest.fixture(scope="module")
def swept(data, tmp_path_factory):
    """Another process hangs in a sound trial, and is killed once this one's trial has diverged."""
    root = tmp_path_factory.mktemp("a sweep")
    out, test = root / "out", write_folder(root / "test", *stripes(12, seed=7))
    words = ["sweep", "rotation", "--vary", "learning-rate=0.001,1e30", "--out", out]
    words += ["--data", data / "train", "--val-data", data / "val", "--test-data", test]
    words += shlex.split("--steps 2 --width 0.125 --batch-size 8 --mode knn")
    other = start(*words, "--hooks", "ssl_trainers.Hook", prelude=HANG)
    try:
        wait_until(saved_beyond(out / "learning-rate=0.001", 1), other)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(worker, "time", SimpleNamespace(sleep=lambda _: other.kill()))
            assert main(list(map(str, words))) == 0
    finally:
        other.kill()
    assert "Trial 2" not in finish(other, -signal.SIGKILL)
    return out, json.loads((out / "results.json").read_text())


@pytest.fixture
def pretend(pretrained, monkeypatch):
    """Runs are copies, and are right on a share of the images that their --momentum sets."""
    plans, source = [], RunFolder(pretrained)

    def execute(plan):
        plans.append(plan)
        if plan.config.warmup == 0.5:
            raise RuntimeError("<b>out of luck</b>")
        if plan.config.warmup == 0.6:
            plan.run.path.mkdir()
            raise TrainingDiverged("A loss is not finite.")
        shutil.copytree(source.path, plan.run.path, dirs_exist_ok=True)
        write_json(plan.run.path / "share.json", plan.config.momentum + plan.config.seed / 21)

    def score(runs, run, splits, start=None):
        share = json.loads((runs.folder / run / "share.json").read_text()) * (start is None)
        wrong = [np.arange(len(one.test)) >= round(share * len(one.test)) for one in splits]
        pairs = zip(splits, wrong, strict=True)
        return Score(1 + share, [((one.test.labels + off) % 3).tolist() for one, off in pairs])

    monkeypatch.setattr(scoring, "execute_plan", execute)
    monkeypatch.setattr(scoring.ScoredRuns, "score", score)
    monkeypatch.setattr(scoring.ScoredRuns, "network", lambda *_: ({"depth": 2}, 16))
    monkeypatch.setattr(trials, "rehearse", lambda plan: None)
    monkeypatch.setattr("ssl_trainers.api.sweep.write_report", lambda _, page: page.touch())
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.01)
    return plans


@pytest.fixture
def run(data, tmp_path):
    def call(*vary, method="rotation", **options):
        options = {"val_data": data / "val", "vary": vary or None} | options
        return sweep(method, data / "train", tmp_path / "out", **options)

    return call


@pytest.mark.slow
def test_a_killed_process_loses_nothing_and_a_trial_that_diverges_is_ranked_last(swept):
    out, results = swept
    sound, diverged = results["ranking"]
    assert (sound["settings"], diverged["accuracy"]) == ({"learning_rate": 0.001}, None)
    assert "finite" in diverged["failed"]
    assert "Resuming from step 1" in RunFolder(out / sound["runs"][0]).log_file.read_text()


@pytest.mark.slow
def test_the_figures_are_those_of_transfer(swept, data, tmp_path):
    out, results = swept
    alone = transfer(out / results["winner"], data / "train", data / "val", tmp_path, mode="knn")
    assert results["ranking"][0]["accuracy"] == alone["accuracy"]
    assert results["references"][0]["accuracy"] == alone["baseline_accuracy"]
    assert "tested on 21 images" in results["protocol"]
    assert "tested on 12 images" in results["test"]["protocol"]


def test_the_report_has_the_tables_and_the_plot(run, pretend, data, tmp_path):
    results = run("model=convnet4", "warmup=0,0.1,0.5", test_data=data / "val")
    assert [entry["trial"] for entry in results["test"]["ranking"]] == [results["winner"]]
    page = write_report(tmp_path / "out", tmp_path / "page.html").read_text()
    assert 'alt="Effect of each setting"' in page
    assert "&lt;b&gt;out of luck" in page
    paper = tmp_path / "page-paper"
    _, sound, _, failed = read_csv(paper / "effects.csv")
    assert float(sound["accuracy"]) == results["ranking"][0]["accuracy"]
    assert (failed["value"], failed["remarks"]) == ("0.5", "1 failed")
    assert "model & warmup & accuracy" in (paper / "trials.tex").read_text()
    assert (paper / "effect-of-each-setting.pdf").stat().st_size


def test_effects_are_means_over_the_grid_and_values_and_seeds_may_be_added(run, pretend):
    run("momentum=0.1,0.667", "beta2=0.9")
    results = run("beta2=0.9,0.99", "momentum=0.1,0.667", repeats=2)
    assert len(pretend) == len({plan.run.path for plan in pretend}) == 8
    assert [entry["settings"]["momentum"] for entry in results["ranking"]] == [0.667] * 2 + [
        0.1
    ] * 2
    beta2, momentum = (effect["values"] for effect in results["effects"])
    assert momentum[1]["accuracy_by_repeat"] == pytest.approx([14 / 21, 15 / 21])
    assert momentum[1]["against_first"]["difference"] == pytest.approx(12 / 21)
    assert not momentum[1]["against_first"]["within_noise"]
    assert beta2[1]["against_first"]["within_noise"]
    with pytest.raises(UserError, match="differs in --batch-size"):
        run("momentum=0.1", "beta2=0.9", batch_size=16)
    with pytest.raises(UserError, match="differs in the names of --vary"):
        run("momentum=0.1")


def test_an_error_is_tried_again_and_a_divergence_is_not(run, pretend):
    results = run("warmup=0.5,0.6,0")
    assert list(results["failed"].values()) == [
        "RuntimeError: <b>out of luck</b>",
        "A loss is not finite.",
    ]
    assert run("warmup=0.5,0.6,0") == results
    assert [plan.config.warmup for plan in pretend] == [0.5, 0.6, 0, 0.5]
    with pytest.raises(UserError, match="Every trial failed"):
        run("warmup=0.5,0.6")


def test_an_interrupted_search_ends_as_an_unbroken_one(run, pretend, tmp_path, monkeypatch):
    whole = run("momentum=0.1..0.9", trials=6)
    shutil.rmtree(tmp_path / "out")
    execute = scoring.execute_plan

    def stopping(plan):
        monkeypatch.setattr(scoring, "execute_plan", execute)
        raise Interrupted(signal.SIGTERM)

    run("momentum=0.1..0.9", trials=2)
    monkeypatch.setattr(scoring, "execute_plan", stopping)
    with pytest.raises(Interrupted):
        run("momentum=0.1..0.9", trials=6)
    assert run("momentum=0.1..0.9", trials=6) == whole
    assert len(pretend) == 12
    assert sum(part["trials"] for part in whole["effects"][0]["values"]) == 6


def test_a_file_may_state_it_all_and_refer_to_what_is_varied(pretend, tmp_path):
    np.savez(tmp_path / "images.npz", images=stripes(8, seed=2)[0])
    (config := tmp_path / "sweep.yaml").write_text(
        f"method: rotation\ndata: {tmp_path / 'images.npz'}\nout: {tmp_path / 'out'}\nrepeats: 2\n"
        "minutes: 5\nmomentum: '{options/share}'\nvary: {options/share: [0.2, 0.4], steps: [3]}"
    )
    results = sweep(config=config)
    assert {(one.config.momentum, one.config.steps) for one in pretend} == {(0.2, 3), (0.4, 3)}
    assert "untrained" not in results["advice"]
    assert results["ranked_by"] == "effective_rank"  # There are no labels.
    assert results["ranking"][0]["effective_rank_by_repeat"] == pytest.approx([1.4, 1.4 + 1 / 21])


def test_the_manuals_commands_are_valid(pretend, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "labelled")
    shutil.copytree(data / "train", "photos")
    page = (ROOT / "docs" / "sweeps.md").read_text().replace("\\\n", "")
    grid, search = re.findall(r"^ssl-trainers (sweep .*)", page, re.MULTILINE)
    assert main([*shlex.split(grid), "--repeats", "1"]) == 0
    assert main([*shlex.split(search), "--trials", "1"]) == 0
    assert len(pretend) == 7
    *_, advised = capsys.readouterr().out.splitlines()
    monkeypatch.setattr("ssl_trainers.api.train.execute_plan", pretend.append)
    assert main(shlex.split(advised)[1:]) == 0
    assert (pretend[-1].config.steps, pretend[-1].config.width) == (40, 0.25)


def test_a_classifier_learns_from_the_labels_that_the_probe_gets(run, pretend):
    run("momentum=0.1", method="supervised", labels_per_class=2)
    assert pretend[0].config.labels_per_class == 2


def test_a_slurm_task_works_alone_on_its_gpu_and_takes_what_another_drops(
    run, pretend, tmp_path, monkeypatch, messages
):
    step = {"STEP_NUM_TASKS": 2, "STEP_NODELIST": "a", "STEP_TASKS_PER_NODE": 2, "LOCALID": 1}
    for name, value in (step | {"PROCID": 1, "JOB_ID": 7}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    with pytest.raises(UserError, match="Every trial failed"):
        run("warmup=0.5")
    held = acquire(tmp_path / "out" / ".locks" / "warmup=0.1")
    sleep = SimpleNamespace(sleep=lambda _: held.__exit__(None, None, None))
    monkeypatch.setattr(worker, "time", sleep)
    assert not run("warmup=0.1,0.2")["failed"]
    assert [plan.config.warmup for plan in pretend[1:]] == [0.2, 0.1]
    assert {(plan.cluster.size, plan.runtime.devices) for plan in pretend} == {(1, "1")}
    assert "Waiting for them" in messages.text


@pytest.mark.parametrize(
    ("vary", "options", "complaint"),
    [
        ([], {}, "--vary is required"),
        (["momentum=0.1"], {"momentum": 0.2}, "--momentum is both given and varied"),
        (["momentum=0.1"], {"repets": 2}, "Did you mean --repeats"),
        (["steps=1,2"], {"minutes": 1}, "each set the length"),
        (["min-crop-area=0.2,0.6", "max-crop-area=1,0.5"], {"method": "simclr"}, "0.6 max-crop"),
        (["batch-size=8,9"], {"towers": 2, "width": 0.125}, "batch-size=9 cannot be trained"),
        (["train-scopes=nowhere"], {"width": 0.125}, "nowhere"),
        (["momentum=0.1"], {"method": "posefix"}, "learns no features"),
        (["momentum=0.1"], {"method": "supervised", "val_data": None}, "labels that it has seen"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    vary, options, complaint, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(launch, "train", None)
    with pytest.raises(UserError, match=complaint):
        run(*vary, **options)
    assert not (tmp_path / "out").exists()
