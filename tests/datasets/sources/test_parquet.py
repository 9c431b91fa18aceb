"""Parquet files are read as Hugging Face stores data sets."""

import shutil
import sys

import numpy as np
import pytest

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.labels.columns import columns_of
from ssl_trainers.datasets.labels.folds import groups_of, with_groups
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources.containers import unpacking
from tests.helpers import CLASSES, stripes, write_folder
from tests.scans import arrow, parquet, png, raw, write_parquet

IMAGES, LABELS = stripes(24, seed=0)


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "set"
    for number in range(2):
        rows = np.arange(12) + 12 * number
        path = root / "data" / f"train-0000{number}-of-00002.parquet"
        write_parquet(path, IMAGES[rows], LABELS[rows], site=rows // 6, size=rows / 4)
    write_parquet(root / "data" / "test-00000-of-00001.parquet", IMAGES[:3], [-1] * 3)
    write_folder(root / "assets", IMAGES[:1])
    return root


@pytest.mark.parametrize("packing", [None, "zip", "tar"])
def test_a_repository_is_never_pooled_and_its_message_names_a_split(repository, packing):
    source = shutil.make_archive(repository, packing, repository) if packing else repository
    with pytest.raises(UserError, match="several splits") as refusal:
        open_images(source)
    images = open_images(str(refusal.value).split("'")[1])
    assert images.paths[13] == "train-00001-of-00002.parquet#1"
    assert (images.classes, images.labels.tolist()) == (CLASSES, LABELS.tolist())
    np.testing.assert_array_equal(raw(images), IMAGES)
    test = open_images(f"{source}/data/test-00000-of-00001.parquet")
    assert (len(test), test.classes) == (3, ())


@pytest.mark.parametrize(
    "names",
    [
        ("mnist_train.parquet", "mnist_test.parquet"),
        ("validation.parquet", "test.parquet"),
        ("train-00000-of-00001.parquet", "extra-00000-of-00001.parquet"),
        ("small/train-00000-of-00001.parquet", "large/train-00000-of-00001.parquet"),
        ("default/train/0000.parquet", "default/test/0000.parquet"),
    ],
)
def test_splits_are_known_by_any_usual_name(tmp_path, names):
    for name in names:
        write_parquet(tmp_path / name, IMAGES[:1], [0])
    with pytest.raises(UserError, match="would leak"):
        open_images(tmp_path)


def test_other_columns_are_groups_and_targets(repository):
    images = open_images(repository / "data" / "train-*.parquet")
    assert groups_of(with_groups(images, "site")).tolist() == list("000000111111222222333333")
    np.testing.assert_array_equal(columns_of(images, ["size"])[0].numbers(), np.arange(24) / 4)


def test_a_manifest_names_rows(repository):
    rows = "data/train-00001-of-00002.parquet#11,x", "data/train-00000-of-00002.parquet#5,y"
    (repository / "todo.csv").write_text("\n".join(["path,label", *rows]))
    images = open_images(repository / "todo.csv")
    assert images.classes == ("x", "y")
    np.testing.assert_array_equal(raw(images), IMAGES[[23, 5]])


def test_class_names_are_taken_as_they_are(tmp_path):
    write_parquet(tmp_path / "a.parquet", IMAGES[:5], [0, 1, 2, -1, None], ["NA", "crane", "crane"])
    images = open_images(tmp_path)
    assert images.classes == ("NA", "crane (1)", "crane (2)")
    assert images.labels.tolist() == [0, 1, 2, -1, -1]


def test_plain_columns_are_found_or_named(tmp_path):
    cells = [*map(png, IMAGES[:3]), None]
    columns = {"left": cells, "right": cells[::-1], "kind": list("abab"), "caption": list("wxyz")}
    parquet.write_table(arrow.table(columns), path := tmp_path / "a.parquet")
    with pytest.raises(UserError, match=r"in left, right\. Name one of them with --image-key"):
        open_images(path)
    assert inspect(path, image_key="left")["classes"] == {}
    images = open_images(path, reading=ReadOptions(image_key="right", label_key="kind"))
    assert (images.labels.tolist(), images.skipped) == ([1, 0, 1], {"a.parquet#0": "empty file"})
    np.testing.assert_array_equal(raw(images), IMAGES[2::-1])


@pytest.mark.parametrize("rows_per_group", [1, 5, 100])
def test_streaming_gives_the_cached_pixels(tmp_path, monkeypatch, rows_per_group):
    monkeypatch.setattr(unpacking, "_recent_parts", unpacking._Recent(0))  # as in a large set
    path = write_parquet(tmp_path / "a.parquet", IMAGES, LABELS, rows_per_group=rows_per_group)
    for _ in range(2):  # The second finds what the first unpacked.
        images = open_images(path, cache_gb=0)
        for batch in np.random.default_rng(0).integers(0, 24, (40, 3)):
            np.testing.assert_array_equal(images.raw(batch), IMAGES[batch])


def test_faults_of_a_download_are_named(repository, tmp_path, messages, monkeypatch):
    test, first, second = sorted((repository / "data").iterdir())
    for content, message in (
        (test.read_bytes()[:-9], "not a whole Parquet file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ):
        test.write_bytes(content)
        with pytest.raises(UserError, match=message):
            open_images(test)
    paths = arrow.table({"image": arrow.array([None], arrow.binary())})
    for table, message in ((paths, "images are elsewhere"), (arrow.table({"n": [1]}), "no column")):
        parquet.write_table(table, test)
        with pytest.raises(UserError, match=message):
            open_images(test)
    parquet.write_table(arrow.table({"image": arrow.repeat(b"x", 2_000_000)}), test)
    with pytest.raises(UserError, match="past the limit"):
        open_images(test)
    test.unlink(), second.unlink()
    assert len(open_images(repository)) == 12
    assert "1 of the 2 shards" in messages.text
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r"pip install '\.\[parquet\]'"):
        open_images(first)


def test_parquet_notes_beside_images_or_tar_shards_are_passed_over(tmp_path):
    photos = write_folder(tmp_path / "photos", IMAGES[:3])
    shutil.make_archive(tmp_path / "shards" / "00000", "tar", photos)
    for folder in (photos, tmp_path / "shards"):
        parquet.write_table(arrow.table({"n": [1]}), folder / "00000.parquet")
        assert len(open_images(folder)) == 3
