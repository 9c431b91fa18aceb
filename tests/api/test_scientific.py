"""A study from files to figures."""

import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import tifffile

from ssl_trainers import (
    UserError,
    compare,
    embed,
    features,
    inspect,
    predict,
    resume,
    sample,
    train,
    transfer,
    write_report,
)
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.backbones.input_scaling import InputScaling
from ssl_trainers.preprocess.random import Random
from ssl_trainers.report.contents import gather
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.trainers.joint_embedding.simclr import SimCLR
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.pretext.rotation import Rotation
from ssl_trainers.trainers.supervised.supervised import SupervisedConfig
from tests.helpers import (
    CLASSES,
    bands,
    numpy,
    pixels_of,
    read_csv,
    stripes,
    tensor,
    weights_or_skip,
    write_tiffs,
)

TINY = {"width": 0.25, "batch_size": 12}
MEASURED = DataInfo(64, 8, 8, 5, levels=(0, 4095) * 5)


@pytest.fixture(scope="module")
def classifier(measurements, tmp_path_factory):
    run = tmp_path_factory.mktemp("classifier") / "run"
    settings = {"steps": 300, "mirror": False, "show_channels": [5], **TINY}
    train("supervised", measurements / "train", run, learning_rate=0.01, **settings)
    return run


def test_inspect_tells_depth_channels_range_and_preset(measurements, tmp_path):
    found = inspect(measurements / "train", tmp_path, show_channels=[5])
    assert (found["channels"], found["dtype"], found["bits"]) == (5, "uint16", 12)
    assert found["ranges"][0] == [0, 4095]
    assert 2000 <= found["ranges"][4][0] < found["ranges"][4][1] < 2016
    assert found["suggested_preset"] == "measured-no-up"
    assert np.ptp(pixels_of(tmp_path / "montage.png")) == 255


def test_inspect_names_files_with_other_channels_or_nan(tmp_path):
    images = list(bands(4, seed=0, side=32)[0].astype(np.float32))
    images[1], images[2][0, 0], images[3][:] = images[1][..., :4], np.nan, np.nan
    found = inspect(write_tiffs(tmp_path, images), image_size=16)
    assert (found["skipped_tiles"], found["filled_values"]) == ({}, {"002.tif": 5})
    assert found["skipped"] == {
        "001.tif": "4 channels, where most have 5",
        "003.tif": "channel 1 holds only NaN or nodata",
    }


def test_the_low_bits_of_a_fifth_channel_are_learned(classifier, measurements, tmp_path):
    rows = read_csv(predict(classifier, measurements / "val", tmp_path / "a.csv"))
    assert np.mean([row["path"].startswith(row["class"]) for row in rows]) > 0.9
    settings = RunFolder(classifier).read().settings
    assert (settings["preset"], settings["colour_jitter"]) == ("measured", False)
    assert len(settings["image_levels"]) == 10
    montage = pixels_of(next((classifier / "images").glob("imgs-train-*")))
    assert (montage[..., 0] == montage[..., 1]).all()


def test_other_sets_get_the_training_sets_levels(classifier):
    images = bands(6, seed=3)[0]
    alone, together = (
        features(classifier, images[:1] // 2),
        features(classifier, np.r_[images[:1] // 2, images]),
    )
    np.testing.assert_allclose(alone, together[:1], atol=1e-5)
    with pytest.raises(UserError, match="has 3 channels, but the run takes 5"):
        features(classifier, images[..., :3])


def test_a_measured_run_is_carried_on_by_the_same_command(measurements, tmp_path):
    given = {"steps": 1, "image_levels": [0, 4095], "image_channels": [5, 1], **TINY}
    for _ in range(2):
        train("rotation", measurements / "val", tmp_path, **given)
    assert resume(tmp_path, steps=2)["step"] == 2
    assert RunFolder(tmp_path).read().data.levels == (0, 4095, 0, 4095)


def test_a_large_image_is_the_mean_of_its_tiles(classifier, tmp_path):
    write_tiffs(
        scenes := tmp_path / "scenes", [*bands(2, seed=2, side=48)[0], *bands(1, seed=3)[0]]
    )
    tiles = features(classifier, scenes, per_tile=True)
    means = [part.mean(axis=0) for part in np.split(tiles, [9, 18])]
    for batch_size in (4, 50):
        np.testing.assert_allclose(
            features(classifier, scenes, batch_size=batch_size), means, atol=1e-5
        )
    rows = read_csv(predict(classifier, scenes, tmp_path / "a.csv", per_tile=True))
    assert [row["path"] for row in rows[8:10]] == ["000.tif#32,32", "001.tif#0,0"]


def test_a_generator_writes_every_channel_in_the_datas_units(measurements, tmp_path):
    train(
        "gan",
        measurements / "val",
        tmp_path / "run",
        steps=1,
        width=0.125,
        batch_size=4,
        score_images=0,
    )
    extras = {name: tmp_path / f"{name}.png" for name in ("grid", "nearest", "interpolation")}
    (file,) = sample(tmp_path / "run", tmp_path / "out", count=1, format="tiff", **extras)
    values = tifffile.imread(file)
    assert values.shape == (5, 16, 16)
    assert 2000 <= values[4].min() < values[4].max() < 2016


def test_measurements_are_not_rounded_to_bfloat16_unasked(classifier, pretrained):
    gpu = SimpleNamespace(has_bfloat16=True)
    measured, pictures = (RunFolder(run).read().data for run in (classifier, pretrained))
    assert Runtime().precision_on(gpu, pictures) == "bfloat16"
    assert Runtime().precision_on(gpu, measured) == "float32"
    assert Runtime(precision="bfloat16").precision_on(gpu, measured) == "bfloat16"


def test_per_channel_scaling_shows_faint_structure_at_any_brightness():
    pattern = np.random.default_rng(0).normal(size=(1, 8, 8, 1))
    pattern = (pattern - pattern.mean()) / pattern.std()
    images = np.float32([-0.9, 0.7, 0.3] + pattern * [1e-3, 0.1, 0])
    expected = pattern * [1, 1, 0]
    np.testing.assert_allclose(numpy(InputScaling("per-channel")(images)), expected, atol=0.01)


def test_presets():
    image = np.random.default_rng(0).uniform(-1, 1, (1, 8, 8, 5)).astype(np.float32)
    forms = {np.rot90(one, k).tobytes() for one in (image[0], image[0, ::-1]) for k in range(4)}
    config = SupervisedConfig(preset="measured-no-up", min_crop_area=1).resolved(MEASURED)
    random = Random(tensor(np.arange(64, dtype=np.uint32)))
    assert {
        one.tobytes() for one in numpy(config.augment(tensor(image.repeat(64, 0)), random))
    } == forms
    quiet = SimCLR.config_class().resolved(MEASURED)
    assert (quiet.preset, quiet.colour_strength, quiet.grey) == ("measured", 0, 0)
    with pytest.raises(UserError, match="no up"):
        train("rotation", image, "never-made", preset="no-up")


@pytest.mark.parametrize(
    ("config", "name", "value"),
    [
        (SimCLR.config_class, "solarize", 0.2),
        (SimCLR.config_class, "grey", 0.9),
        (Rotation.config_class, "colour_jitter", True),
        (SupervisedConfig, "padded_crop", 8),
        (MetricConfig, "augment", True),
    ],
)
def test_colour_changes_that_are_asked_for_yield_only_to_a_stated_preset(config, name, value):
    resolved = config(**{name: value}).resolved(MEASURED)
    assert (resolved.preset, getattr(resolved, name)) == ("photo", value)
    with pytest.raises(UserError, match=f"Leave out --{name.replace('_', '-')}"):
        config(**{name: value}, preset="measured").resolved(MEASURED)


def test_a_grouped_split_removes_a_planted_leak(pretrained, tmp_path):
    """A patient's images are alike, and the classes have nothing in common."""
    random, patients = np.random.default_rng(0), np.arange(24).repeat(5)
    looks = random.integers(0, 250, (24, 2, 2, 3)).repeat(8, axis=1).repeat(8, axis=2)
    images = (looks[patients] + random.integers(0, 5, (120, 16, 16, 3))).astype(np.uint8)
    study = {"images": images, "labels": patients % 3, "patient": patients}
    leaky, honest = (
        transfer(pretrained, study, out=tmp_path, mode="knn", group_by=column)
        for column in (None, "patient")
    )
    assert leaky["accuracy"] > 0.95
    assert honest["accuracy_interval"][0] < 1 / 3
    assert "each patient on one side" in honest["tested"]


def test_fine_tuning_may_ask_for_colour_changes_that_its_run_had_not(
    classifier, measurements, tmp_path
):
    short = {"steps": 1, "batch_size": 12, "learning_rates": [0.01], "training": ["padded_crop=8"]}
    sets = measurements / "train", measurements / "val"
    transfer(classifier, *sets, tmp_path, mode="finetune", **short)
    before, after = (RunFolder(run).read().settings["preset"] for run in (classifier, tmp_path))
    assert (before, after) == ("measured", "photo")


def test_the_test_set_decides_nothing_and_its_reuse_is_noted(pretrained, data, tmp_path):
    test = shutil.copytree(data / "val", tmp_path / "test")
    shutil.copy(data / "train/down/005.png", test / "down" / "twin.png")
    given = {"out": tmp_path / "out", "repeats": 2, "folds": 2, "labels_per_class": 4}
    without = transfer(pretrained, data / "train", **given)
    results = transfer(pretrained, data / "train", test_data=test, **given)
    assert results["test"]["test_images"] == 22
    assert len(results["accuracy_by_repeat"]) == 2
    assert all(results[key] == value for key, value in without.items() if key != "warnings")
    (warning,) = results["warnings"]
    assert "down/twin.png = down/005.png" in warning
    again = transfer(pretrained, data / "train", test_data=test, mode="knn", **given)
    assert "2 different settings" in again["warnings"][-1]

    write_report(tmp_path / "out", tmp_path / "page.html")
    rows = read_csv(tmp_path / "page-paper" / "transfers.csv")
    assert float(rows[3]["macro_f1"]) == again["test"]["baseline_macro_f1"]
    assert (tmp_path / "page-paper" / "accuracy-after-transfer.pdf").exists()
    axes = Plots.of(gather([tmp_path / "out"])).overview["Accuracy after transfer"].axes[0]
    for side, key in enumerate(("accuracy", "baseline_accuracy")):
        assert list(axes.lines[side].get_xdata()) == [again[key], again["test"][key]]
        assert list(axes.collections[side].get_segments()[0][:, 0]) == again[f"{key}_interval"]


@pytest.mark.slow
def test_fine_tuning_is_cross_validated_and_keeps_a_classifier(pretrained, data, tmp_path):
    short = {"steps": 60, "batch_size": 12, "learning_rates": [0.01], "class_weights": True}
    results = transfer(
        pretrained,
        data / "train",
        out=tmp_path / "out",
        mode="finetune",
        folds=2,
        test_data=data / "val",
        **short,
    )
    assert (results["test_images"], results["training_images"]) == (48, 24)
    rows = read_csv(predict(tmp_path / "out", data / "val", tmp_path / "a.csv"))
    assert (
        np.mean([r["path"].startswith(r["class"]) for r in rows])
        == results["test"]["accuracy"]
        > 0.6
    )


def test_off_the_shelf_weights_stand_in_for_a_run(data, measurements, tmp_path):
    name = weights_or_skip("timm/resnet18.a1_in1k")
    results = transfer(name, data / "train", data / "val", tmp_path / "out", image_size=32)
    assert (results["run"], results["accuracy"] > 0.8) == (name, True)
    with h5py.File(embed(name, measurements / "val", tmp_path / "e.h5", image_size=32)) as file:
        assert file["emb"].shape == (21, 512)


def test_compare_ranks_given_weights_and_tests_only_its_winner(pretrained, data, tmp_path):
    given = {"minutes": 0.002, "width": 0.125, "monitor_images": 8, "mode": "knn"}
    methods = ["rotation", str(pretrained)]
    results = compare(
        data / "train",
        tmp_path,
        methods=methods,
        val_data=data / "val",
        test_data=(stripes(9, seed=5)[0], np.array(CLASSES * 3)),
        **given,
    )
    assert {entry["method"] for entry in results["ranking"]} == {*methods, "random", "supervised"}
    # Given weights are references too, and a random start comes only with its own method.
    with_winner = {"rotation", "random"} if results["winner"] == "rotation" else set()
    tested = {entry["method"] for entry in results["test"]["ranking"]}
    assert tested == {str(pretrained), "supervised", *with_winner}
    paper = tmp_path / "report-paper"
    assert [float(row["accuracy"]) for row in read_csv(paper / "ranking.csv")] == [
        e["accuracy"] for e in results["ranking"]
    ]
    assert "\\toprule" in (paper / "ranking-test.tex").read_text()
    assert (paper / "accuracy-against-labels.pdf").read_bytes().startswith(b"%PDF")
