import json
import math
import shutil

import numpy as np
import pytest

from benchmarks.figures import write_identities
from ssl_trainers import Batch, UserError, embed, evaluate, resume, train
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.preprocess.random import Random
from ssl_trainers.testing.conformance import require_same_update
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.metric.metric import Metric
from tests.helpers import assert_same_bits, metrics, numpy, pixels_of, state, tensor

TINY = {"width": 0.25, "batch_p": 4, "embedding_dim": 16}


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Twenty to train on, and ten others whose manifest starts at another root."""
    folder = tmp_path_factory.mktemp("people")
    write_identities(folder, people=30, views=6, size=(32, 16))
    rows = [(person, f"{person}/{view}.png") for person in range(30) for view in range(6)]
    (folder / "train.csv").write_text("".join(f"{p},images/{path}\n" for p, path in rows[:120]))
    (folder / "val.csv").write_text("".join(f"{p},{path}\n" for p, path in rows[120:]))
    return folder


def test_it_learns_to_rank_people_that_it_has_not_seen(people, tmp_path):
    held_out = {"val_data": people / "val.csv", "val_image_root": people / "images"}
    run = tmp_path / "run"
    results = train(
        "metric", people / "train.csv", run, steps=150, flip_augment=True, **held_out, **TINY
    )
    first = metrics(run)[0]
    assert RunFolder(run).read().settings["image_size"] == [32, 16]
    assert results["validation"]["mAP"] > max(0.55, first["validation/mAP"] + 0.25)
    assert results["validation"]["loss"] < first["validation/loss"]
    assert results["warnings"] == []
    assert pixels_of(run / "images/emb-0000150.png").std() > 10
    again = evaluate(run, people / "val.csv", tmp_path / "out", image_root=people / "images")
    assert {name: again[name] for name in results["validation"]} == results["validation"]


def test_an_invented_identity_is_changed_alike_in_all_its_images():
    data = DataInfo(8, 8, 8, 1, ("a", "b"))
    trainer = Metric(MetricConfig(warp=0), data)
    image, seen = np.random.default_rng(0).random((8, 8, 1), np.float32), set()
    forms = [np.rot90(side, turns) for side in (image, image[:, ::-1]) for turns in range(4)]
    images, labels = tensor(np.stack([image] * 8)), tensor(np.int32([0] * 4 + [1] * 4))
    for step in range(20):
        random = Random(tensor(np.arange(8, dtype=np.uint32)))
        x = numpy(trainer.augmented(Batch(images, labels, random, tensor(np.float32(step))))[0])
        found = [
            next(n for n, form in enumerate(forms) if np.allclose(form, y, 0, 1e-5)) for y in x
        ]
        assert found == [found[0]] * 4 + [found[4]] * 4
        seen.add((found[0], found[4]))
    assert len(seen) > 14
    assert {form for pair in seen for form in pair} == set(range(8))


def test_keypoints_and_masks_are_learned_through_flips_and_crops(people, tmp_path):
    sides = {"keypoints": people / "keypoints.json", "masks": people / "masks"}
    weights = {"keypoint_weight": 0.01, "mask_weight": 0.01, "learning_rate": 0.05}
    moves = {"flip_augment": True, "crop_augment": True}
    train("metric", people / "images", tmp_path, steps=100, **sides, **weights, **moves, **TINY)
    first, last = metrics(tmp_path)[0], metrics(tmp_path)[-1]
    assert last["losses/keypoints"] < first["losses/keypoints"] / 5
    parts = last["losses/metric"] + 0.01 * (last["losses/keypoints"] + last["losses/mask"])
    assert last["loss"] == pytest.approx(parts, rel=1e-5)
    wanted, found = np.split(pixels_of(tmp_path / "images/imgs-masks-0000100.png") > 127, 2)
    assert (wanted & found).sum() / (wanted | found).sum() > 0.55


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.slow
def test_all_variants_at_once_give_the_same_update_on_two_towers(people, tmp_path):
    settings = TINY | {"steps": 2, "checkpoint_every": 1, "width": 0.125, "image_size": 32}
    settings |= {"keypoints": people / "keypoints.json", "masks": people / "masks", "augment": True}
    settings |= {"multi_branch": True, "reconstruction": 1, "loss": "batch_soft"}
    settings |= {"optimizer": "momentum", "learning_rate": 1e-3, "mask_weight": 1e-3}
    runs = [RunFolder(tmp_path / str(towers)) for towers in (1, 2)]
    for towers, run in enumerate(runs, 1):
        train("metric", people / "images", run.path, towers=towers, **settings)
    require_same_update(*runs)
    one, two = (metrics(run.path)[0] for run in runs)
    losses = ["losses/metric", "losses/reconstruction", "losses/keypoints", "losses/mask", "loss"]
    assert [two[tag] for tag in losses] == pytest.approx([one[tag] for tag in losses], rel=1e-4)
    start, end = state(runs[0].path, 0), state(runs[0].path)
    trained = [name for name in start if name.endswith(("kernel", "alpha"))]
    assert [name for name in trained if (start[name] == end[name]).all()] == []
    assert {"fusion/alpha", "branch4/emb/kernel", "decoder4/up3/kernel"} <= set(trained)


@pytest.mark.slow
def test_reconstruction_and_fusion_learn(people, tmp_path):
    variants = {"multi_branch": True, "reconstruction": 10, "image_size": 32, "width": 0.125}
    plain = {"warp": 0, "invent": "none", "steps": 150, "log_every": 1}
    train("metric", people / "images", tmp_path, **TINY | variants | plain)
    lines = metrics(tmp_path)
    for tag in ("losses/reconstruction", "losses/metric"):
        first, last = (np.mean([line[tag] for line in span]) for span in (lines[:5], lines[-20:]))
        assert last < 0.9 * first, tag


def detailed(run):
    notes = {
        n: json.loads((run / f"{n}.json").read_text()) for n in ("embeddings", "losses", "fids")
    }
    return {
        n: np.memmap(run / n, it["dtype"], "r", shape=tuple(it["shape"])) for n, it in notes.items()
    }


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.slow
def test_the_switch_and_the_detailed_logs_survive_a_resume(people, tmp_path):
    settings = TINY | {"loss": "batch_hard", "later_loss": "batch_all", "switch_at": 3}
    settings |= {"log_every": 1, "steps": 5}
    settings |= {"accumulate": 2, "checkpoint_every": 2, "schedule": "constant", "warmup": 0}
    whole, broken, plain = (tmp_path / name for name in ("whole", "broken", "plain"))
    train("metric", people / "images", whole, detailed_logs=True, steps_per_call=2, **settings)
    train("metric", people / "images", plain, **settings)
    assert_same_bits(state(plain), state(whole))
    assert not (plain / "embeddings").exists()
    logs, lines = detailed(whole), metrics(whole)
    assert (logs["embeddings"].shape, logs["fids"].shape) == ((5, 16, 16), (5, 16))
    assert logs["losses"].mean(axis=1) == pytest.approx([line["loss"] for line in lines], rel=1e-5)
    assert [line["active_count"] > 8 for line in lines] == [False] * 3 + [True] * 2
    first_pass = logs["embeddings"][0, :8]
    same = np.char.partition(logs["fids"][0, :8], b"/")[:, 0]
    same, d = same[:, None] == same, np.linalg.norm(first_pass[:, None] - first_pass, axis=2)
    hardest = (d * same).max(axis=1) - np.where(same, np.inf, d).min(axis=1)
    np.testing.assert_allclose(logs["losses"][0, :8], np.log1p(np.exp(hardest)), atol=1e-4)

    shutil.copytree(whole, broken)
    for step in (4, 5):
        RunFolder(broken).checkpoints.file(step).unlink()
    resume(broken, steps=6)
    for name, rows in detailed(broken).items():
        np.testing.assert_array_equal(rows[:5], logs[name])
        assert len(rows) == 6
        assert rows[5].tobytes().strip(b"\0")


def test_a_pretext_run_seeds_it_and_its_embeddings_make_a_hard_pool(people, pretrained, tmp_path):
    data, file = people / "train.csv", embed(pretrained, people / "train.csv", tmp_path / "e.h5")
    settings = {"hard_pool_size": 3, "train_embeddings": file, "init": pretrained, "batch_p": 4}
    train("metric", data, tmp_path / "run", steps=1, **settings)
    kernel = "backbone/conv1/conv/kernel"
    np.testing.assert_array_equal(state(tmp_path / "run", 0)[kernel], state(pretrained)[kernel])
    with pytest.raises(UserError, match=r"e\.h5 lacks 0/0\.png"):
        train("metric", people / "images", tmp_path / "other", **settings)


@pytest.mark.slow
def test_the_small_image_recipe_sets_some_aside_and_draws_them(data, tmp_path):
    settings = {"model": "resnet20", "width": 0.25, "loss": "random_semi_hard", "embedding_dim": 2}
    settings |= {"batch_p": 4, "validation_share": 0.25, "monitor_every": 2, "steps": 4}
    results = train("metric", data / "train", tmp_path, **settings)
    assert RunFolder(tmp_path).read().data.count == 36
    assert [line["step"] for line in metrics(tmp_path) if "validation/loss" in line] == [1, 2, 4]
    assert len(list(tmp_path.glob("images/emb-*"))) == 3
    assert 0 < results["pair_rate"] <= 1


def test_a_collapse_is_reported_and_lone_images_are_named(tmp_path, messages):
    blank = np.zeros((9, 16, 16), np.uint8)
    np.savez(tmp_path / "blank.npz", images=blank, labels=np.arange(9) // 2)
    results = train(
        "metric", tmp_path / "blank.npz", tmp_path / "run", steps=100, margin="soft", **TINY
    )
    assert results["loss"] == pytest.approx(math.log(2), abs=1e-3)
    assert ["sticks at ln 2" in warning for warning in results["warnings"]] == [True]
    assert "1 identities have one image" in messages.text


@pytest.mark.parametrize(
    ("settings", "multipliers"),
    [
        ({"schedule": "exponential"}, [1, 1, 0.001**0.5, 0.001**0.975]),
        ({"schedule": "exponential", "decay_start_iteration": -1}, [1, 1, 1, 1]),
        ({"schedule": "ramp", "decay_start_iteration": 100}, [1, 1, 1, 1]),
        ({"schedule": "ramp", "learning_rate": 2e-7}, [1, 1, 0.75, 0.5125]),
        ({"schedule": "staircase", "lr_decay_steps": 15}, [1, 1, 0.1, 0.01]),
        ({"schedule": "piecewise", "lr_decay_steps": [60, 90]}, [1, 0.1, 0.1, 0.01]),
    ],
)
def test_schedules(settings, multipliers):
    schedule = MetricConfig.parse(settings).make_schedule(1)
    assert [schedule(step, 100) for step in (0, 60, 80, 99)] == pytest.approx(multipliers)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"margin": "hard"}, "--margin takes soft, none or a number that is at least 0"),
        ({"loss": "lifted_loss", "margin": "soft"}, "needs a number as --margin"),
        ({"loss": "npairs_loss", "margin": "0.2"}, "has no margin"),
        ({"loss": "angular_loss", "batch_k": 4}, "Give --batch-k 2"),
        ({"loss": "contrastive_loss", "batch_p": 3}, "a multiple of 8"),
        ({"batch_p": 1}, "at least two identities"),
        ({"batch_p": 4, "batch_size": 20}, "not --batch-p times --batch-k"),
        ({"hard_pool_size": 5}, "go together"),
        ({"crop_augment": True, "pre_crop_size": 12}, "is below the input's"),
        ({"masks": "nowhere"}, "nowhere does not exist"),
        ({"validation_share": 0.01}, "rounds to no image"),
        ({"model": "inception-v3", "image_size": 64}, "at least 75"),
    ],
)
def test_what_cannot_work_is_refused(data, tmp_path, settings, complaint):
    with pytest.raises(UserError, match=complaint):
        train("metric", data / "train", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
