import json
import shutil

import numpy as np
import pytest

from ssl_trainers import UserError, export, sample, score, train
from ssl_trainers.cli.main import main
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.samples import _as_folder
from ssl_trainers.evaluators.generation.cheating import _ancestry, copied_share
from ssl_trainers.evaluators.generation.sampler import Sampler
from ssl_trainers.trainers.runs.stored import StoredRun
from tests.helpers import SAMPLE, in_memory, pixels_of, state, write_folder

SHAPE = 8, 16


def lit(column, count):
    """Noisy grey images, which are bright in one half."""
    images = np.random.default_rng(column).integers(10, 50, (count, *SHAPE), np.uint8)
    images[:, :, column : column + 8] += 190
    return images


def brightness(path):
    return pixels_of(path).mean(axis=-1)


def contrasts(images):
    return np.diff(np.reshape(images, (-1, 8, 2, 8)).mean(axis=(1, 3))).ravel()


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halves")
    write_folder(folder / "left", lit(0, 24))
    write_folder(folder / "other" / "right", lit(8, 8))
    return folder


def conditional_run(method, data, out, **settings):
    usual = {"image_size": SHAPE, "batch_size": 16, "latent_size": 4, "augment": False}
    usual |= {"steps": 200, "learning_rate": 2e-3, "score_images": 0, "monitor_images": 0}
    train(method, data, out, conditional=True, **usual | settings)
    return out


@pytest.fixture(scope="module")
def run(halves, tmp_path_factory):
    return conditional_run("gan", halves, tmp_path_factory.mktemp("gan") / "run", width=0.125)


def assert_obeys_the_class(run, out):
    paths = sample(run, out, count=20)
    assert [path.relative_to(out).as_posix() for path in paths[:3]] == [
        "left/000000.png",
        "other/right/000001.png",
        "left/000002.png",
    ]
    found = contrasts([brightness(path) for path in paths])
    assert found[::2].max() < -80
    assert found[1::2].min() > 80


def test_samples_and_montages_show_each_class(run, tmp_path):
    assert_obeys_the_class(run, tmp_path / "all")
    sample(
        run,
        tmp_path / "few",
        count=6,
        grid=tmp_path / "grid.png",
        interpolation=tmp_path / "walk.png",
    )
    for picture, columns in (
        (brightness(tmp_path / "grid.png"), 3),
        (brightness(run / "images" / "imgs-fixed-0000200.png"), 8),
    ):
        left, right = picture.reshape(2, 8, columns, 16).swapaxes(1, 2)
        assert contrasts(left).max() < -80 < 80 < contrasts(right).min()
    walk = contrasts(brightness(tmp_path / "walk.png")[:8].reshape(8, -1, 16).swapaxes(0, 1))
    assert walk[0] < -80 < 80 < walk[-1]


def test_one_class_can_be_asked_for(run, tmp_path):
    for name in ("other/right", "left"):  # The second leaves the first one's folder alone.
        assert (
            main(["sample", str(run), "--class", name, "--count", "3", "--out", str(tmp_path)]) == 0
        )
    right = [brightness(path) for path in (tmp_path / "other" / "right").iterdir()]
    assert (len(right), len(list((tmp_path / "left").iterdir()))) == (3, 3)
    assert contrasts(right).min() > 80
    with pytest.raises(UserError, match=r"left holds earlier samples.*000002"):
        sample(run, tmp_path, count=2, classes="left")
    with pytest.raises(UserError, match=r"no class up\. Choose from left, other/right"):
        sample(run, tmp_path, classes=["left", "up"])


def test_samples_never_replace_the_training_images(run, halves):
    with pytest.raises(UserError, match="holds images of the input"):
        sample(run, halves)


def test_a_class_name_stays_inside_the_folder():
    names = ["../up", "/root", "a//b/", ".hidden", "is it?", "50%", "v1.2/Größe"]
    spelled = ["%2E./up", "%2Froot", "a/%2Fb%2F", "%2Ehidden", "is it%3F", "50%25", "v1.2/Größe"]
    assert list(map(_as_folder, names)) == spelled


def test_scored_samples_have_the_classes_in_their_training_shares(run):
    loaded = StoredRun(run, Compute(), None).load()
    one_hot = Sampler(loaded.engine, loaded.networks).latents(0, np.arange(100))[:, -2:]
    assert one_hot.sum(axis=0) == pytest.approx([75, 25], abs=1)


def test_scores_warn_of_the_discriminator_and_of_missing_training_images(run, halves, tmp_path):
    found = score(halves, run, tmp_path / "own", extractor=run, count=8)
    assert f"both stem from {run}" in found["warnings"][0]
    assert found["copies"] is not None
    moved = shutil.copytree(run, tmp_path / "moved")
    config = moved / "config.yaml"
    config.write_text(config.read_text().replace(str(halves), str(tmp_path / "gone")))
    found = score(halves, moved, tmp_path / "other", extractor=run, count=8)
    assert found["copies"] is None
    assert "Copies are not counted" in found["warnings"][0]


def test_ancestry_goes_by_runs_and_models(run):
    assert _ancestry(str(run / "checkpoints" / "step-200.safetensors")) == {str(run)}
    assert _ancestry("timm/resnet18.a1_in1k@main") == {"timm/resnet18.a1_in1k"}


def test_the_share_of_copies_counts_noisy_and_mirrored_ones():
    images = np.load(SAMPLE / "train.npz")["images"]
    images = images.reshape(*images.shape[:3], -1)
    training, others = images[:300], images[300:330]
    noisy = training[:10, :, ::-1] + np.random.default_rng(0).normal(0, 4, training[:10].shape)
    fake = np.concatenate([noisy.clip(0, 255).astype(np.uint8), others])
    assert copied_share(in_memory(fake), in_memory(training)) == pytest.approx(0.25, abs=0.03)


@pytest.mark.slow
def test_a_projected_gan_learns_through_a_run_of_ones_own_and_exports(halves, tmp_path):
    own = tmp_path / "own"
    train("supervised", halves, own, image_size=SHAPE, width=0.125, steps=10, batch_size=8)
    small = {"generator_width": 0.125, "discriminator_width": 0.125, "learned_noise": True}
    run = conditional_run("projected-gan", halves, tmp_path / "run", init=own, **small)
    assert_obeys_the_class(run, tmp_path / "samples")
    before, after = state(own), state(run)
    assert all((after[n] == before[n]).all() for n in before if n.startswith("backbone/"))
    found = score(halves, run, tmp_path / "scores", extractor=own, count=8)
    assert f"both stem from {own}" in found["warnings"][0]

    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    for name in ("generator.onnx", "generator.keras"):
        export(run, tmp_path / name)  # It checks the file against the run.
        assert json.loads((tmp_path / f"{name}.json").read_text())["classes"] == [
            "left",
            "other/right",
        ]


@pytest.mark.slow
def test_the_default_backbone_is_not_the_one_that_scores(halves, light, tmp_path):
    run = tmp_path / "run"
    results = train(
        "projected-gan", halves, run, image_size=16, steps=1, batch_size=2, score_images=4
    )
    assert results["best"]["extractor"] == "timm/inception_v3.tv_in1k"
    found = score(halves, run, tmp_path / "scores", extractor="light", count=4)
    assert f"both stem from {light.name}" in found["warnings"][0]
