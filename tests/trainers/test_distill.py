import json
import shutil

import numpy as np
import pytest

from ssl_trainers import (
    UserError,
    compare,
    evaluate,
    export,
    features,
    fit,
    predict,
    resume,
    train,
)
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.fit import budget
from ssl_trainers.trainers.runs import teaching
from tests.helpers import (
    CLASSES,
    assert_same_bits,
    bands,
    metrics,
    read_csv,
    state,
    stripes,
    weights_or_skip,
    write_folder,
)

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
SMALL = {"model": "convnet4", "width": 0.25, "batch_size": 16, "monitor_images": 0}
WHOLE = {"min_crop_area": 1, "mirror": False}  # Mirrored stripes would have another class.


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("pool"), stripes(240, seed=7)[0])


@pytest.fixture(scope="module")
def teacher(data, pool, pretrained, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget.Clock, "left_for_pretraining", lambda *_: 0)
        run = tmp_path_factory.mktemp("teacher") / "run"
        fit(data / "train", run, unlabelled_data=pool, encoders=pretrained)
    return run


@pytest.fixture(scope="module")
def student(teacher, pool, tmp_path_factory):
    root = tmp_path_factory.mktemp("student")
    copy = shutil.copytree(teacher, root / "teacher")
    results = train("distill", pool, root / "run", teacher=copy, steps=150, **SMALL, **WHOLE)
    shutil.rmtree(copy)
    return root / "run", results


def test_the_student_of_a_classifier_is_one_and_needs_no_teacher(student, data, tmp_path):
    run, results = student
    assert results["fidelity"]["images"] == 12
    assert results["fidelity"]["agreement"] > 0.9
    assert evaluate(run, data / "val", tmp_path / "tested")["accuracy"] > 0.9
    assert {row["class"] for row in read_csv(predict(run, data / "val", tmp_path / "a.csv"))} == {
        *CLASSES
    }
    export(run, tmp_path / "a.keras")
    assert json.loads((tmp_path / "a.keras.json").read_text())["classes"] == sorted(CLASSES)


def test_its_features_stand_in_for_the_teachers(student, teacher):
    images = stripes(60, seed=8)[0]
    ours, theirs = features(student[0], images), features(teacher, images)
    explained = 1 - np.square(ours - theirs).mean(axis=0).sum() / theirs.var(axis=0).sum()
    assert explained > 0.3
    assert explained == pytest.approx(student[1]["fidelity"]["explained_variance"], abs=0.25)


def test_the_losses_are_those_of_the_equation(teacher, tmp_path):
    """In the first step the heads give nearly zero, and one batch holds all the images."""
    images = stripes(16, seed=3)[0]
    train("distill", images, tmp_path / "run", teacher=teacher, steps=1, answer_weight=2, **SMALL)
    t, first = features(teacher, images), metrics(tmp_path / "run")[0]
    z = (t - t.mean(axis=0)) / np.maximum(t.std(axis=0), 0.1 * t.std(axis=0).mean())
    assert first["losses/features"] == pytest.approx(np.mean(z**2), abs=2e-3)
    assert first["losses/answers"] == pytest.approx(np.log(3), abs=1e-2)


def test_the_teacher_sees_each_image_once_and_finds_what_fit_has_cached(
    teacher, pool, tmp_path, monkeypatch
):
    seen, work = [], BatchedFunction._work

    def counting(self, placed, images, view):
        seen.append(len(images))
        return work(self, placed, images, view)

    monkeypatch.setattr(BatchedFunction, "_work", counting)
    train("distill", pool, tmp_path / "a", teacher=teacher, steps=1, teacher_images=100, **SMALL)
    assert not seen
    new = stripes(20, seed=11)[0]
    for name in "bc":
        train("distill", new, tmp_path / name, teacher=teacher, steps=1, **SMALL)
    assert sum(seen) == 20


def test_the_teacher_stops_at_its_share_of_the_time_and_a_resumed_run_keeps_the_count(
    pretrained, pool, tmp_path, monkeypatch
):
    teacher, run = shutil.copytree(pretrained, tmp_path / "teacher"), tmp_path / "run"
    settings = {"teacher": teacher, "minutes": 0.002, "checkpoint_every": 1, **SMALL}
    monkeypatch.setattr(teaching, "_TEACHERS_SHARE", 0)
    train("distill", pool, run, **settings)
    assert RunFolder(run).read().settings["teacher_images"] == 64
    whole, last = state(run), RunFolder(run).checkpoint()
    last.path.unlink()
    monkeypatch.undo()
    train("distill", pool, run, **settings)
    assert_same_bits(whole, state(run))

    with pytest.raises(UserError, match="knows no classes"):
        predict(run, pool, tmp_path / "a.csv")
    RunFolder(teacher).checkpoint().path.unlink()
    with pytest.raises(UserError, match="teacher has changed since"):
        resume(run, steps=last.step + 1)


@pytest.mark.parametrize("settings", [{"image_size": 24}, {"image_size": 16, "image_fit": "tile"}])
def test_the_teacher_reads_at_its_own_size_but_sees_the_students_tiles(
    settings, pretrained, tmp_path
):
    folder = write_folder(tmp_path / "photos", stripes(6, seed=2, side=32)[0])
    train("distill", folder, tmp_path / "run", teacher=pretrained, steps=1, **SMALL, **settings)
    tiles = {"image_fit": "tile", "per_tile": True} if "image_fit" in settings else {}
    expected = features(pretrained, folder, **tiles).mean(axis=0)
    np.testing.assert_allclose(state(tmp_path / "run")["teacher_moments/mean"], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_downloaded_weights_teach_the_features_that_embed_gives(name, tmp_path):
    weights_or_skip(name)
    images = stripes(2, seed=2, side=224)[0]
    train("distill", images, tmp_path / "run", teacher=name, steps=1, **SMALL)
    expected = features(name, images).mean(axis=0)
    np.testing.assert_allclose(state(tmp_path / "run")["teacher_moments/mean"], expected, atol=1e-4)
    assert name in RunFolder(tmp_path / "run").read().versions


def test_a_student_of_numbers_reads_measurements_as_its_teacher_did(tmp_path):
    images = bands(40, seed=0)[0]
    levels = 1000 + images[..., 0].mean(axis=(1, 2))
    items = [{"image": x, "level": y} for x, y in zip(images, levels, strict=True)]
    taught = {"task": "numbers", "target": "level", "image_channels": [1, 2]}
    train("supervised", items, tmp_path / "teacher", steps=20, **taught, **SMALL)
    train("distill", images[:20], tmp_path / "run", teacher=tmp_path / "teacher", steps=30, **SMALL)
    ours, theirs = (RunFolder(tmp_path / name).read() for name in ("run", "teacher"))
    assert (ours.data.levels, ours.settings["min_crop_area"]) == (theirs.data.levels, 1)
    answers = [
        [
            float(row["level"])
            for row in read_csv(predict(tmp_path / name, images, tmp_path / "a.csv"))
        ]
        for name in ("run", "teacher")
    ]
    assert np.abs(np.subtract(*answers)).mean() < levels.std()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give --teacher"),
        ({"teacher": "tests/stored/format-1/video-speed"}, "takes videos"),
        ({"teacher": "tests/stored/format-1/dino", "task": "tags"}, "its teacher's task"),
    ],
)
def test_a_teacher_that_cannot_serve_is_named(settings, message, pool, tmp_path):
    with pytest.raises(UserError, match=message):
        train("distill", pool, tmp_path / "run", **settings)


def test_compare_asks_for_the_students_run(pool, tmp_path):
    with pytest.raises(UserError, match="name its run in --methods"):
        compare(pool, tmp_path, methods=["distill"])
