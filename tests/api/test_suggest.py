import csv
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

from benchmarks import planting
from ssl_trainers import UserError, fit, inspect, suggest
from ssl_trainers.cli.main import main
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.core.state.hub import WeightsUnavailable
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.evaluation.curation import descriptions
from ssl_trainers.evaluation.curation.selection import choose, doubt_of
from ssl_trainers.evaluation.fit import budget, sets
from ssl_trainers.evaluation.fit.encoders import DEFAULT_ENCODERS
from ssl_trainers.trainers.supervised import branches
from tests.helpers import CLASSES, ROOT, bands, read_csv, write_folder
from tests.textures import changed, clouds, striped_clouds

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
IMAGES, LABELS = striped_clouds(45, seed=0, side=32)


@pytest.fixture(autouse=True)
def _no_time_to_pretrain(monkeypatch):
    monkeypatch.setattr(budget.Clock, "left_for_pretraining", lambda *_: 0)


@pytest.fixture
def _offline(monkeypatch):
    """Sets of this size are then described by their pixels, which is quick."""
    open_init = branches.open_init

    def offline(name):
        if name in DEFAULT_ENCODERS:
            raise WeightsUnavailable(name)
        return open_init(name)

    monkeypatch.setattr(branches, "open_init", offline)


@pytest.fixture
def pool(tmp_path):
    return write_folder(tmp_path / "pool", IMAGES)


def numbers(manifest):
    return [int(row["path"].rpartition("/")[2].partition(".")[0]) for row in read_csv(manifest)]


def fill_in(manifest, count):
    """Label the first rows, and save as a German spreadsheet does."""
    rows = read_csv(manifest)
    for row, number in zip(rows[:count], numbers(manifest), strict=False):
        row["label"] = CLASSES[LABELS[number]]
    with manifest.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])


def test_two_rounds(pool, pretrained, tmp_path, monkeypatch, messages):
    monkeypatch.chdir(tmp_path)
    first, second = tmp_path / "lists" / "1.csv", tmp_path / "2.csv"
    words = f"suggest --data pool --count 12 --out lists/1.csv --encoders {pretrained}".split()
    assert main(words) == 0
    chosen = numbers(first)
    assert read_csv(first)[1] == {"index": "2", "path": f"../pool/{chosen[1]:03d}.png", "label": ""}
    sheet = Image.open(tmp_path / "lists" / "1-sheet.png")
    eleventh = np.asarray(sheet.crop((8, 224, 168, 384)).resize((32, 32)), float)
    assert np.abs(IMAGES - eleventh).mean(axis=(1, 2, 3)).argmin() == chosen[10]

    fill_in(first, 9)
    filled = first.read_bytes()
    assert main(words) == 2
    given = {"unlabelled_data": pool, "encoders": pretrained}
    results = fit(first, "model", **given)
    assert results["labelled_images"] == 9
    assert any("may be far too low" in warning for warning in results["warnings"])
    with monkeypatch.context() as patch:  # The model's features are all in the cache.
        patch.setattr(BatchedFunction, "_work", None)
        suggest("model", data=pool, out="2.csv", count=30)
    assert "doubt and coverage" in messages.text
    assert "--data lists/1.csv 2.csv --unlabelled-data pool" in messages.text
    assert len(set(numbers(second)) - set(chosen[:9])) == 30
    with pytest.raises(UserError, match="may hold your labels"):
        suggest("model", data=pool, out=first)
    assert first.read_bytes() == filled

    fill_in(second, 20)
    words = f"fit --data {first} 2.csv --unlabelled-data pool --out model --encoders {pretrained}"
    assert main(words.split()) == 0
    assert "Learning from 29 labels and 16 other images" in messages.text
    assert len(read_csv(suggest("model", data=pool, out="3.csv"))) == 16
    second.write_text(f"file,class\npool/{chosen[0]:03d}.png,other")
    with pytest.raises(UserError, match=r"in .*1\.csv, and 'other' in .*2\.csv"):
        fit([first, second], "model", **given)


@pytest.mark.usefixtures("_offline")
def test_it_offers_no_labelled_image_copy_or_blank(tmp_path, messages):
    images = clouds(20, seed=1)
    copies = [changed(images[n], planting.COPIES[n % 5], n) for n in range(5, 15)]
    blanks = [changed(images[0], planting.blank, n) for n in range(3)]
    pool = write_folder(tmp_path / "pool", [*images, *copies, *blanks])
    labelled = write_folder(tmp_path / "labelled", images[:10], np.arange(10) % 3)
    for _ in range(2):  # It replaces its own files, and does not take its sheet for an image.
        found = numbers(suggest(data=pool, out=pool / "todo.csv", labelled_data=labelled))
        assert sorted(n - 15 * (n >= 20) for n in found) == list(range(10, 20))
    assert "so suggest goes on without it" in messages.text
    assert "has only 10 images" in messages.text
    assert inspect(pool)["images"] == 33
    with pytest.raises(UserError, match="Each image of"):
        suggest(data=labelled, out=tmp_path / "todo.csv", labelled_data=pool)


@pytest.mark.usefixtures("_offline")
@pytest.mark.parametrize("kind", ["zip", "shards", "grey", "bands", "list", "rooted"])
def test_the_manifest_names_the_images_of_any_pool(kind, pool, tmp_path):
    images, source, given = IMAGES, tmp_path / "pool.npz", {}
    if kind == "zip":
        source = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "pool") + "/pool"
    elif kind == "shards":
        source = tmp_path / "shards"
        source.mkdir()
        for shard in range(2):
            with tarfile.open(source / f"{shard}.tar", "w") as tar:
                for file in sorted(pool.iterdir())[shard::2]:
                    tar.add(file, file.name)
    elif kind == "rooted":
        (source := tmp_path / "pool.csv").write_text("\n".join(f"{n:03d}.png" for n in range(45)))
        given = {"image_root": shutil.make_archive(tmp_path / "all", "zip", pool)}
    elif kind == "list":
        source = list(images)
    else:
        images = IMAGES[..., :1] if kind == "grey" else bands(45, seed=0, side=32)[0]
        np.savez(source, images=images)
    manifest = suggest(data=source, out=tmp_path / "lists" / "todo.csv", count=9, **given)
    found = open_images(manifest, **given).raw(np.arange(9))
    assert (found == images[numbers(manifest)]).all()


@pytest.mark.usefixtures("_offline")
def test_a_pool_keeps_its_columns_and_its_own_labels_count(pool, tmp_path, monkeypatch, messages):
    monkeypatch.chdir(pool)
    monkeypatch.setattr(sets, "_LARGEST_SAMPLE", 20)
    (pool / "000.png").rename(pool / "=000.png")
    rows = [f"{n:03d}.png,{'cat' * (n > 4)},@{n}" for n in range(1, 45)]
    (pool / "all.csv").write_text("\n".join(["file,class,patient", "=000.png,NA,@0", *rows]))
    rows = read_csv(suggest(data=pool / "all.csv", out=pool / "todo.csv", count=5))
    assert list(rows[0]) == ["index", "path", "label", "patient"]
    found = {row["path"]: (row["label"], row["patient"]) for row in rows}
    assert found == {"./=000.png": ("", "'@0")} | {
        f"00{n}.png": ("", f"'@{n}") for n in range(1, 5)
    }
    assert len(open_images(pool / "todo.csv")) == 5
    assert "--data all.csv " in messages.text


@pytest.mark.slow
def test_a_model_of_tags_gets_its_columns(pool, pretrained, tmp_path):
    rows = [f"pool/{n:03d}.png,{int(n % 3 == 0)},{n % 2}" for n in range(12)]
    (tmp_path / "1.csv").write_text("\n".join(["path,across,odd", *rows]))
    fit(tmp_path / "1.csv", tmp_path / "model", unlabelled_data=pool, encoders=pretrained)
    second = suggest(tmp_path / "model", data=pool, out=tmp_path / "2.csv", count=4)
    assert list(read_csv(second)[0]) == ["index", "path", "across", "odd"]
    assert min(numbers(second)) >= 12
    second.write_text(second.read_text().replace(",,", ",1,0", 3))
    results = fit([tmp_path / "1.csv", second], tmp_path / "model", encoders=pretrained)
    assert (results["metric"], results["labelled_images"]) == ("mAP", 15)


@pytest.mark.usefixtures("_offline")
def test_a_large_pool_is_sampled_before_it_is_read(pool, tmp_path, monkeypatch, messages):
    monkeypatch.setattr(sets, "_LARGEST_SAMPLE", 10)
    assert len(read_csv(suggest(data=pool, out=tmp_path / "a.csv", count=3))) == 3
    assert "Caching 12 files" in messages.text
    assert numbers(suggest(data=IMAGES[[0, 0, 0]], out=tmp_path / "a.csv")) == [0]


def test_a_stored_model_of_masks_chooses_by_coverage(pool, tmp_path, messages):
    run = ROOT / "tests" / "stored" / "format-1" / "fit-masks"
    assert len(read_csv(suggest(run, data=pool, out=tmp_path / "a.csv", count=3))) == 3
    assert "Choosing by coverage" in messages.text


def test_what_cannot_work_is_refused(pool, pretrained, tmp_path):
    (tmp_path / "a-sheet.png").write_text("mine")
    for out, run, message in (
        ("a.xlsx", None, r"End its name in \.csv"),
        ("a.csv", None, "a-sheet.png was not written by"),
        ("b.csv", pretrained, "brings its own encoders"),
    ):
        with pytest.raises(UserError, match=message):
            suggest(run, data=pool, out=tmp_path / out, encoders=pretrained)
    with pytest.raises(UserError, match=r"has no config\.yaml"):
        suggest(pool, data=pool, out=tmp_path / "b.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("_offline")
def test_without_a_network_it_pretrains(tmp_path, monkeypatch, messages):
    monkeypatch.setattr(descriptions, "_FEWEST_PRETRAINED", 45)
    found = numbers(suggest(data=IMAGES, out=tmp_path / "todo.csv", count=24))
    assert "by its own pretraining" in messages.text
    assert set(LABELS[found]) == {0, 1, 2}


def test_choices_cover_rare_clusters_and_follow_doubt():
    random = np.random.default_rng(0)
    clusters = np.repeat(np.arange(6), [200, 100, 30, 10, 5, 3])
    x = np.eye(6, 12)[clusters] + random.normal(0, 0.08, (len(clusters), 12))
    x = (x - x.mean(axis=0)).astype(np.float32)
    assert set(clusters[choose(x, 0, 15, None)]) == set(range(6))
    assert sorted(choose(x, 340, 8, None)) == list(range(340, 348))
    probabilities = np.where(clusters[:, None] == 1, [0.5, 0.5], [0.999, 0.001])
    doubt = doubt_of(probabilities, are_classes=True)
    np.testing.assert_allclose(doubt, doubt_of(probabilities, are_classes=False))
    assert (clusters[choose(x, 0, 10, doubt)] == 1).sum() >= 7
