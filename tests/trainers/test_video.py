import math

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy import special
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ssl_trainers import Batch, UserError, embed, evaluate, train, transfer
from ssl_trainers.cli.main import main
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.migrations import with_unstated_settings
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluation.transfer.retrieval import rank, top_k
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.registry import METHODS
from ssl_trainers.trainers.video.speed import VideoSpeed, VideoSpeedConfig
from tests.footage import drifting, write_video
from tests.helpers import assert_same_bits, numpy, pixels_of, state, tensor

rng = np.random.default_rng(0)
KAPPA = np.int32([0, 3, 1])
SMALL = {"frames": 8, "width": 0.5, "mirror": False}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for number in range(20):
        split, down = "train" if number < 12 else "val", number % 2
        frames = drifting(32 + number, number, down)
        write_video(root / split / ("up", "down")[down] / f"{number}.mp4", frames, crf="10")
    return root


@pytest.fixture(scope="module")
def speed_run(videos, tmp_path_factory):
    run = tmp_path_factory.mktemp("speed") / "run"
    train("video-speed", videos / "train", run, steps=250, learning_rate=0.01, **SMALL)
    return run


@pytest.mark.parametrize("method", ["video-speed", "video-supervised"])
def test_only_kernels_decay_but_in_a_run_that_states_no_filter(method):
    def decayed(settings):
        trainer_class = METHODS[method]
        config = trainer_class.config_class.parse(settings)
        networks = Networks(
            trainer_class(config, DataInfo(9, 12, 12, 3, ("a", "b"), frame_rate=25))
        )
        covered = (name for name in networks.trained if networks.part_of[name].decay.covers(name))
        return {name.rpartition("/")[2] for name in covered}

    settings = {"frames": 4, "width": 0.125}
    assert decayed(settings) == {"kernel"}
    assert decayed(with_unstated_settings("video-speed", settings, is_video=True)) > {
        "kernel",
        "bias",
    }


def outcome_for(logits, **settings):
    """With the network replaced by `logits` [B, K, K + S]."""
    config = VideoSpeedConfig(frames=4, width=0.125, **settings)
    trainer = VideoSpeed(config, DataInfo(9, 12, 12, 3, frame_rate=25))
    Networks(trainer)
    assert trainer.head.output_shape[-1] == logits.shape[-1]
    trainer.logits = lambda *_, **__: (tensor(logits.reshape(-1, logits.shape[-1])), {})
    clips = np.broadcast_to(np.arange(12, dtype="f4")[:, None], (*logits.shape[:2], 4, 12, 12, 3))
    keys = tensor(np.arange(len(logits), dtype=np.uint32) * 3)
    return trainer.compute_losses(Batch(tensor(clips.copy()), tensor(KAPPA), Random(keys)))


@pytest.mark.parametrize(
    ("settings", "tags", "with_speed"),
    [
        ({}, ["orig", "foba", "shuffle", "warp"], [0, 1]),
        ({"periodic": False}, ["orig", "shuffle", "warp"], [0]),
        ({"shuffle": False, "predict_speed": False}, ["orig", "foba", "warp"], []),
    ],
)
def test_the_loss_against_a_loop(settings, tags, with_speed):
    count = len(tags)
    logits = rng.normal(0, 2, (3, count, count + 4 * bool(with_speed))).astype("f4")
    clips = list(np.ndindex(3, count))
    expected = -np.mean([special.log_softmax(logits[v, k, :count])[k] for v, k in clips])
    for video, kind in clips:
        if kind in with_speed:
            speeds = special.log_softmax(logits[video, kind, count:])
            expected -= speeds[KAPPA[video]] / (3 * len(with_speed))
    outcome = outcome_for(logits, **settings)
    assert float(outcome.losses["classifier"]) == pytest.approx(expected, rel=1e-5)
    assert list(outcome.images) == [f"imgs/{tag}" for tag in tags]
    for kind, tag in enumerate(tags):
        hits = logits[:, kind, :count].argmax(axis=1) == kind
        assert float(outcome.scalars[f"accuracy/{tag}"]) == pytest.approx(hits.mean())


def test_zero_logits_and_one_mirror_for_a_videos_clips():
    outcome = outcome_for(np.zeros((3, 4, 8), "f4"))
    assert float(outcome.losses["classifier"]) == pytest.approx(2 * math.log(4))
    rows = np.stack([numpy(montage.images)[:, 0, 0, :, 0] for montage in outcome.images.values()])
    directions = np.sign(rows[..., -1] - rows[..., 0])
    assert (directions == directions[0]).all()
    assert set(directions[0]) == {-1, 1}
    with pytest.raises(UserError, match="nothing to tell apart"):
        VideoSpeedConfig(periodic=False, shuffle=False, warp=False, speeds=1)


def test_video_speed_learns_and_shows_its_clips(speed_run, videos, tmp_path):
    results = evaluate(speed_run, videos / "val", tmp_path)
    assert results["accuracy"] > 0.6  # chance is 0.25
    assert results["speed_accuracy"] > results["commonest_speed_share"] + 0.2
    assert 1 / 3 < results["commonest_speed_share"] < 0.5
    assert pixels_of(speed_run / "images/imgs-foba-0000250.png").shape == (8 * 14, 8 * 14, 3)
    with Image.open(speed_run / "images/imgs-orig-0000250.gif") as animation:
        assert (animation.n_frames, animation.size) == (8, (8 * 14, 14))
    board = EventAccumulator(str(speed_run / "tensorboard")).Reload()
    assert board.Images("imgs/warp_animated")[-1].encoded_image_string.startswith(b"GIF")
    assert "skip_label" in board.Tags()["histograms"]


@pytest.mark.slow
def test_sought_clips_train_to_the_same_bits_as_cached_ones(videos, tmp_path):
    for cache_gb in (0, 1):
        settings = {"steps": 2, "batch_size": 2, "cache_gb": cache_gb, "colour_jitter": True}
        train("video-speed", videos / "train", tmp_path / str(cache_gb), **SMALL | settings)
    assert_same_bits(state(tmp_path / "0"), state(tmp_path / "1"))


def test_embed_and_transfer(speed_run, videos, tmp_path, capsys):
    with h5py.File(embed(speed_run, videos / "val", tmp_path / "all.h5")) as file:
        rows = dict(zip(file["paths"].asstr(), file["emb"][:], strict=True))
    with h5py.File(embed(speed_run, videos / "val/up/14.mp4", tmp_path / "one.h5")) as file:
        np.testing.assert_array_equal(file["emb"][:], [rows["up/14.mp4"]])
    assert len(rows) == 8
    sets = ["--data", videos / "train", "--val-data", videos / "val", "--out", tmp_path / "linear"]
    assert main(["transfer", *map(str, [speed_run, *sets, "--layers", "conv2", "features"])]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("on 8 videos", "random start", "top 50 1.000"))
    assert (tmp_path / "linear/retrieval.png").exists()
    scores = evaluate(tmp_path / "linear", videos / "val", tmp_path / "scores")
    assert f"pretrained    accuracy {scores['accuracy']:.3f}" in printed
    with pytest.raises(UserError, match="--ten-crop is for images"):
        transfer(speed_run, videos / "train", videos / "val", tmp_path / "ten", ten_crop=True)


@pytest.mark.slow
def test_fine_tuning_learns_from_both_starts(speed_run, videos, tmp_path):
    settings = {"mode": "finetune", "steps": 150, "batch_size": 8, "learning_rates": 0.005}
    results = transfer(speed_run, videos / "train", videos / "val", tmp_path / "tuned", **settings)
    assert min(results["accuracy"], results["baseline_accuracy"]) >= 7 / 8
    scores = evaluate(tmp_path / "tuned", videos / "val", tmp_path / "scores")
    assert scores["accuracy"] == results["accuracy"]


@pytest.mark.slow
def test_a_warm_start_replaces_the_last_layer_alone(videos, tmp_path):
    tiny = {"steps": 1, "batch_size": 2}
    settings = {"model": "c3d", "width": 1 / 32, "frames": 4} | tiny
    train("video-speed", videos / "train", tmp_path / "source", **settings)
    settings = {"init": tmp_path / "source", "val_data": videos / "val", "test_mirror": True} | tiny
    results = train("video-supervised", videos / "train", tmp_path / "tuned", **settings)
    assert results["validation"]["accuracy"] * 8 in range(9)
    source, start = state(tmp_path / "source"), state(tmp_path / "tuned", 0)
    weights = [name for name in start if not name.startswith("optimizer/")]
    new = [name for name in weights if not np.array_equal(start[name], source.get(name))]
    assert sorted(new) == ["head/logits/bias", "head/logits/kernel"]
    assert "neck/dense2/kernel" in weights


def test_retrieval():
    gallery, labels = rng.normal(size=(300, 5)), rng.integers(0, 40, 300)
    assert top_k(labels[rank(gallery, gallery)], labels)["top_1"] == 1
    queries, wanted = rng.normal(size=(30, 5)), rng.integers(0, 40, 30)
    found = top_k(labels[rank(queries, gallery)], wanted)
    for k in (1, 5, 10, 20, 50):
        nearest = [
            sorted(range(300), key=lambda g: -q @ gallery[g] / np.linalg.norm(gallery[g]))[:k]
            for q in queries
        ]
        hits = [label in labels[rows] for label, rows in zip(wanted, nearest, strict=True)]
        assert found[f"top_{k}"] == np.mean(hits)
