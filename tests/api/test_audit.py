import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks import planting
from ssl_trainers import UserError, inspect
from ssl_trainers.cli.main import main
from ssl_trainers.datasets.labels.columns import columns_of
from ssl_trainers.datasets.labels.masks import find_masks
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.evaluation.curation import descriptions
from ssl_trainers.evaluation.curation.descriptions import Encoders
from ssl_trainers.evaluation.curation.suspects import label_doubts
from tests.helpers import CLASSES, bands, read_csv, write_folder
from tests.textures import changed, clouds, striped_clouds

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


@pytest.fixture
def _no_encoders(monkeypatch):
    monkeypatch.setattr(Encoders, "open", lambda *_: Encoders([], True, []))


def findings(out):
    return {(row["path"], row["kind"], row["other"]) for row in read_csv(out / "findings.csv")}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.png")}


def test_each_fault_is_found_and_the_cleaned_set_keeps_the_doubtful(
    pretrained, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(descriptions, "_AT_ONCE", 50)
    images, labels = striped_clouds(60, seed=0, side=32)
    images = images // 2 + np.uint8(80) * np.eye(3, dtype=np.uint8)[labels, None, None]
    labels[4] = 0
    stray = np.uint8(255) * (clouds(1, seed=3, side=32)[0] > 128) * np.uint8([1, 0, 1])
    extra = [images[1, :, ::-1], images[2], changed(images[0], planting.blank), stray]
    soft = Image.fromarray(clouds(1, seed=4, side=32)[0]).filter(ImageFilter.GaussianBlur(2))
    extra.append(np.asarray(soft))
    data = write_folder(tmp_path / "data", [*images, *extra], [*labels, 1, 0, 0, 0, 0])
    (data / "diagonal" / "060.png").rename(data / "diagonal" / "<b>60.png")
    val = write_folder(tmp_path / "val", [changed(images[5], planting.recompressed)])
    before, out = contents(data), data / "audit"
    words = f"inspect {data} --audit --val-data {val} --out {out} --encoders {pretrained}".split()
    assert main(words) == 0
    assert findings(out) - {("across/064.png", "label", name) for name in CLASSES} == {
        ("down/005.png", "leak", "000.png"),
        ("diagonal/<b>60.png", "copy", "diagonal/001.png"),
        ("down/002.png", "copy", "across/061.png"),
        ("down/002.png", "label", "across"),
        ("across/061.png", "label", "down"),
        ("across/062.png", "blank", ""),
        ("across/063.png", "outlier", ""),
        ("across/064.png", "blurred", ""),
        ("across/004.png", "label", "diagonal"),
    }
    assert "62 of the 65 images stay" in capsys.readouterr().out
    cleaned = open_images(out / "cleaned.csv")
    gone = set(open_images(data).paths) - {path.removeprefix("../") for path in cleaned.paths}
    assert gone == {"down/005.png", "diagonal/<b>60.png", "across/062.png"}
    assert cleaned.classes == CLASSES
    page = (out / "audit.html").read_text()
    assert "&lt;b&gt;60.png" in page
    assert "A map of the set" in page
    assert before.items() <= contents(data).items()

    with (out / "cleaned.csv").open("a") as file:
        file.write("../down/005.png,down\n")
    assert main(words) == 2
    assert "may hold your labels" in capsys.readouterr().err


@pytest.mark.usefixtures("_no_encoders")
def test_a_clean_set_without_labels_has_no_findings(tmp_path):
    for _ in range(2):  # It replaces its own files.
        audit = inspect(clouds(11, seed=0), tmp_path, audit=True)["audit"]
    assert (findings(tmp_path), audit["kept"]) == (set(), 11)
    assert "need 12 images" in audit["notes"][0]
    with pytest.raises(UserError, match="are for --audit"):
        inspect(clouds(3, seed=0), val_data=clouds(3, seed=1))


@pytest.mark.usefixtures("_no_encoders")
def test_arrays_of_many_bands_are_cleaned_as_arrays(tmp_path):
    images, labels = bands(20, seed=0)
    images[3], images[9] = images[0, :, ::-1], 7
    np.savez(tmp_path / "a.npz", images=images, labels=labels, classes=CLASSES, site=np.arange(20))
    inspect(tmp_path / "a.npz", tmp_path / "out", audit=True)
    assert {("3", "copy", "0"), ("9", "blank", "")} <= findings(tmp_path / "out")
    with np.load(tmp_path / "out" / "cleaned.npz") as kept:
        assert kept["site"].tolist() == [n for n in range(20) if n not in (3, 9)]
        assert (kept["images"] == images[kept["site"]]).all()
        assert tuple(kept["classes"]) == CLASSES


@pytest.mark.usefixtures("_no_encoders")
def test_the_cleaned_manifest_keeps_targets_groups_and_masks(tmp_path):
    images = clouds(8, seed=0)[[0, 0, 0, 1, 2, 3, 4, 5]]
    write_folder(tmp_path / "set" / "images", images)
    cells = [";", "-1,500;+a", "2,5;+a", *["0,5;=b"] * 5]
    rows = [f"{n};images/{n:03d}.png;{own}" for n, own in enumerate(cells)]
    (tmp_path / "set" / "a.csv").write_text("\n".join([";file;depth;site", *rows]))
    inspect(tmp_path / "set" / "a.csv", tmp_path / "out", audit=True)
    assert read_csv(tmp_path / "out" / "cleaned.csv")[0]["site"] == "'+a"
    depth, site = columns_of(open_images(tmp_path / "out/cleaned.csv", with_classes=False), ())
    assert depth.numbers().tolist() == [-1.5, 2.5, *[0.5] * 5]
    assert site.cells[1:3] == ["+a", "=b"]

    write_folder(tmp_path / "set" / "masks", images[..., 0] // 128)
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    inspect(archive, tmp_path / "out", audit=True)
    cleaned = open_images(tmp_path / "out" / "cleaned.csv")
    masks = find_masks(cleaned.source, cleaned.listing, ()).files
    assert masks.names == [f"../set.zip/masks/{n:03d}.png" for n in (0, 3, 4, 5, 6, 7)]


def test_wrong_labels_are_doubted_and_rare_classes_are_not():
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(5), [150, 100, 40, 4, 1])
    x = np.eye(5, 16)[classes] + random.normal(0, 0.15, (len(classes), 16))
    labels = classes.copy()
    labels[::30] = (classes[::30] + 1) % 3
    scores, others, examples = label_doubts((x - x.mean(axis=0)).astype(np.float32), labels)
    assert np.flatnonzero(scores).tolist() == list(range(0, 295, 30))
    assert (others[::30] == classes[::30]).all()
    assert (labels[examples[::30]] == classes[::30]).all()
