import json
import shutil

import h5py
import huggingface_hub
import numpy as np
import pytest

from ssl_trainers import UserError, embed, evaluate, resume, sample, score, train, transfer
from ssl_trainers.cli.main import main
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.checkpoints import CheckpointFolder
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluators.generation.sampler import Sampler
from ssl_trainers.evaluators.generation.scorer import SampleScorer
from ssl_trainers.trainers.runs.stored import StoredRun
from tests.helpers import SAMPLE, metrics, numpy, pixels_of, tensor, write_folder


@pytest.fixture(scope="module")
def gan(tmp_path_factory):
    """Grey, with a tracked score where the extractor can be had."""
    run = tmp_path_factory.mktemp("gan") / "run"
    settings = {"image_size": 16, "width": 0.125, "batch_size": 16, "augment": False}
    train(
        "gan", SAMPLE / "train.npz", run, steps=300, learning_rate=2e-3, score_images=64, **settings
    )
    return run


@pytest.mark.slow
def test_the_tracked_score_falls_and_the_best_checkpoint_is_kept(gan, light):
    scores = {m["step"]: m["score/light_kid"] for m in metrics(gan) if "score/light_kid" in m}
    assert list(scores) == [1, 100, 200, 300]
    best = json.loads((gan / "results.json").read_text())["best"]
    assert best["kid"] == min(scores.values()) < scores[1] / 2
    assert best["step"] == RunFolder(gan).checkpoint("best").step == min(scores, key=scores.get)
    assert (best["extractor"], best["fake_images"]) == (light.name, 64)


def test_a_best_score_on_another_basis_does_not_count(tmp_path):
    folder = CheckpointFolder(tmp_path)
    assert folder.best_score("a") == np.inf
    folder.save_best(5, {"x": np.zeros(1)}, 0.25, "a")
    assert (folder.best_score("a"), folder.best_score("b"), folder.steps()) == (0.25, np.inf, [])


def test_samples_pictures_and_memorised_images(gan, tmp_path):
    few = sample(gan, tmp_path / "few", count=3)
    copies = np.stack([pixels_of(path) for path in few])
    noise = np.random.default_rng(0).integers(0, 256, (9, 16, 16), np.uint8)
    training = write_folder(tmp_path / "training", [*noise, *copies])
    pictures = {name: tmp_path / f"{name}.png" for name in ("grid", "interpolation", "nearest")}
    flags = [f"--{name}={path}" for name, path in (pictures | {"data": training}).items()]
    assert main(["sample", str(gan), "--count", "70", "--out", str(tmp_path / "many"), *flags]) == 0

    many = np.stack([pixels_of(path) for path in sorted((tmp_path / "many").iterdir())])
    assert many.shape == (70, 16, 16)
    np.testing.assert_array_equal(many[:3], copies)
    assert many.std(axis=0).mean() > 10
    np.testing.assert_array_equal(
        pixels_of(gan / "images/imgs-fixed-0000300.png")[:16, :16, 0], many[0]
    )
    np.testing.assert_array_equal(pixels_of(pictures["grid"])[16:32, :16], many[9])
    walk = pixels_of(pictures["interpolation"]).astype(int)
    assert np.abs(walk[:16, :16] - many[0]).max() <= 1
    assert np.abs(walk[:16, -16:] - many[1]).max() <= 1
    first, second, *_ = json.loads((tmp_path / "nearest.json").read_text())["000001.png"]
    assert (first["path"], round(first["distance"], 5)) == ("010.png", 0)
    assert second["distance"] > 0.01
    with pytest.raises(UserError, match=r"earlier samples.*000003"):
        sample(gan, tmp_path / "many", count=3)


def test_sampling_uses_the_batch_statistics_of_the_averaged_weights(gan):
    run = StoredRun(gan, Compute(), None).load()
    sampler = Sampler(run.engine, run.networks)
    latents = sampler.latents(0, np.arange(1024))
    stale = {n: 9 + 0 * value if "moving_" in n else value for n, value in run.weights.items()}
    with run.networks.bound_to({name: tensor(value) for name, value in run.weights.items()}):
        expected = 127.5 * (1 + numpy(run.networks.trainer.G(latents, training=True)))
    assert np.abs(sampler.with_weights(stale)(latents) - expected).mean() < 3


def test_a_run_scores_as_its_files_do_and_statistics_are_cached(
    gan, pretrained, tmp_path, messages, monkeypatch
):
    settings = {"extractor": pretrained, "count": 40, "seed": 3}
    of_run = score(SAMPLE / "test.npz", gan, tmp_path / "run", **settings)
    assert "too few for FID" in messages.text
    assert "Go by KID" in of_run["warnings"][0]
    assert (of_run["real_images"], of_run["fake_images"], of_run["inception_score"]) == (
        40,
        40,
        None,
    )
    assert "rotation run" in of_run["extractor"]
    assert of_run == json.loads((tmp_path / "run" / "results.json").read_text())

    paths = sample(gan, tmp_path / "files", count=40, seed=3)
    np.savez(tmp_path / "fake.npz", images=[pixels_of(path) for path in paths])
    of_files = score(SAMPLE / "test.npz", tmp_path / "fake.npz", tmp_path / "set", **settings)
    assert all(of_files[key] == of_run[key] for key in ("fid", "kid", "precision", "recall"))
    monkeypatch.setattr(SampleScorer, "statistics", None)
    assert (
        score(SAMPLE / "test.npz", tmp_path / "fake.npz", tmp_path / "set", **settings) == of_files
    )


def test_real_images_score_better_than_samples(gan, light, tmp_path, capsys):
    sets = ["--real", SAMPLE / "test.npz", "--fake", SAMPLE / "train.npz", "--out", tmp_path / "a"]
    flags = [*sets, "--extractor", "light", "--count", 100, "--image-size", 16]
    assert main(["score", *map(str, flags)]) == 0
    assert light.name in capsys.readouterr().out
    real = json.loads((tmp_path / "a" / "results.json").read_text())
    fake = score(SAMPLE / "test.npz", gan, tmp_path / "b", extractor="light", count=100)
    assert abs(real["kid"]) < fake["kid"] / 3
    assert real["fid"] < fake["fid"]
    assert real["recall"] > fake["recall"]
    assert real["inception_score"] > 1


def test_without_the_weights_there_is_a_message_and_no_score(gan, tmp_path, monkeypatch, messages):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"inception_v3.*cannot be fetched.*light"):
        score(SAMPLE / "test.npz", gan, tmp_path / "out")
    with pytest.raises(UserError, match=r"resnet18.*cannot be fetched"):
        evaluate(gan, SAMPLE / "test.npz", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "score/light_kid" not in resume(shutil.copytree(gan, tmp_path / "run"), steps=301)
    assert "No score is tracked" in messages.text


def test_the_discriminator_is_a_backbone(gan, data, tmp_path):
    with h5py.File(embed(gan, data / "val", tmp_path / "emb.h5")) as file:
        assert file["emb"].shape == (21, 32)
    tuning = {"mode": "finetune", "steps": 1, "batch_size": 8, "learning_rates": 1e-3}
    transfer(gan, data / "train", data / "val", tmp_path / "tuned", image_size=32, **tuning)
    assert RunFolder(tmp_path / "tuned").read().settings["halvings"] == 2
