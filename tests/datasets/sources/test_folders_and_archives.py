import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError
from ssl_trainers.datasets.loading import scan
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources import members
from tests.helpers import CLASSES, finish, start, stripes, write_folder


def everything(images):
    return images.take(np.arange(len(images)))


def assert_same(found, expected):
    np.testing.assert_array_equal(everything(found), everything(expected))
    assert found.info() == expected.info()


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "set" / "train", *stripes(12, seed=0))


def test_a_folder(folder):
    images, labels = stripes(12, seed=0)
    found = open_images(folder)
    numbers = [int(path[-7:-4]) for path in found.paths]
    assert found.classes == CLASSES
    assert found.paths[:2] == ["across/000.png", "across/003.png"]
    np.testing.assert_array_equal(everything(found), images[numbers])
    np.testing.assert_array_equal(found.labels, labels[numbers])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_archives_equal_the_folder(folder, tmp_path, kind, cache_gb):
    archive = shutil.make_archive(tmp_path / "packed", kind, folder.parent)
    for source in (archive, f"{archive}/train"):
        assert_same(open_images(source, cache_gb=cache_gb), open_images(folder))
    with pytest.raises(UserError, match="holds no images"):
        open_images(f"{archive}/tra")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_named(folder, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "packed", kind, folder.parent)
    os.truncate(archive, os.path.getsize(archive) // 2 + 100)
    with pytest.raises(UserError, match="not a whole archive"):
        open_images(archive)


def test_members_never_leave_the_archive(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr("../up.png", (folder / "across/000.png").read_bytes())
        archive.writestr("__MACOSX/._up.png", b"resource fork")
    assert open_images(tmp_path / "odd.zip").paths == ["up.png"]
    assert not (tmp_path.parent / "up.png").exists()


def test_shards_by_folder_and_by_pattern(folder, tmp_path):
    expected = open_images(folder)
    (shards := tmp_path / "shards").mkdir()
    for number in range(3):
        with tarfile.open(shards / f"train-{number:03d}.tar", "w") as shard:
            for row in range(4 * number, 4 * number + 4):
                label = CLASSES[expected.labels[row]].encode()
                shard.add(folder / expected.paths[row], f"{row:04d}.input.png")
                info = tarfile.TarInfo(f"{row:04d}.cls")
                info.size = len(label)
                shard.addfile(info, io.BytesIO(label))
    for source in (shards, shards / "train-{000..002}.tar", shards / "train-*.tar"):
        assert_same(open_images(source, cache_gb=0), expected)
    with pytest.raises(UserError, match=r"train-003\.tar"):
        open_images(shards / "train-{000..003}.tar")
    shutil.copy(shards / "train-000.tar", shards / "val-000.tar")
    with pytest.raises(UserError, match=r"train\*\.tar"):
        open_images(shards)


@pytest.mark.parametrize("other", ["val", "Test", "val2017"])
def test_splits_are_never_pooled(folder, tmp_path, other):
    shutil.copytree(folder, folder.parent / other)
    for source in (
        folder.parent,
        tmp_path,
        shutil.make_archive(tmp_path / "all", "zip", folder.parent),
    ):
        with pytest.raises(UserError, match=f"'train' beside '{other}'"):
            open_images(source)


def test_nested_classes_links_and_clutter(folder):
    (folder / "down").rename(folder / "across" / "Été 1")
    (folder / "across" / "000.png").rename(folder / "loose.PNG")
    (folder / "loop").symlink_to(folder)
    for clutter in (".DS_Store", "Thumbs.db", "._loose.PNG", "notes.txt"):
        (folder / clutter).write_text("x")
    found = open_images(folder)
    assert (found.classes, found.skipped) == (("across", "across/Été 1", "diagonal"), {})
    assert (len(found), len(found.labelled())) == (12, 11)


def test_missing_and_empty_sources(tmp_path):
    for source, message in [
        (tmp_path / "nothing", "does not exist"),
        (tmp_path / "nothing.npz", "does not exist"),
        (tmp_path, "holds no images"),
        (__file__, "not a kind of data"),
        ("", "is empty"),
    ]:
        with pytest.raises(UserError, match=message):
            open_images(source)


def test_a_few_unreadable_files_are_named_and_many_stop_the_run(folder, messages):
    files = sorted(folder.glob("*/*.png"))
    files[0].write_bytes(files[0].read_bytes()[:200])
    files[1].write_bytes(b"")
    assert len(open_images(folder)) == 10
    assert "2 of the 12" in messages.text
    assert "across/003.png (empty file)" in messages.text
    for file in files[2:7]:
        file.write_text("<html>")
    with pytest.raises(UserError, match="too many to skip"):
        open_images(folder)


def test_the_cache_decodes_once_and_notices_a_change(folder, monkeypatch):
    before = open_images(folder, (16, 16)).info()
    with monkeypatch.context() as patch:
        patch.setattr(scan.Decoder, "__call__", None)
        assert open_images(folder, (16, 16)).info() == before
    Image.new("RGB", (40, 30), "red").save(folder / "across" / "000.png")
    changed = open_images(folder, (16, 16))
    assert changed.info().fingerprint != before.fingerprint
    assert (everything(changed)[0] == (255, 0, 0)).all()


def test_an_interrupted_cache_is_built_again(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(scan.np, "save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            open_images(folder)
    assert_same(open_images(folder), open_images(folder, cache_gb=0))


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_cache_that_has_lost_a_part_is_built_again(folder, damage):
    damage(open_images(folder).pixels.filename)
    assert_same(open_images(folder), open_images(folder, cache_gb=0))


def test_two_processes_share_one_cache(folder):
    opening = f"import {open_images.__module__} as m; m.open_images({str(folder)!r})"
    processes = [start("--version", prelude=opening) for _ in range(2)]
    assert "".join(map(finish, processes)).count("Caching") == 1
    assert_same(open_images(folder), open_images(folder, cache_gb=0))


def test_wrong_extensions_and_linked_files_in_a_folder_that_is_left_as_it_is(folder, tmp_path):
    expected = open_images(folder)
    (folder / "across/000.png").rename(folder / "across/000.JPG")
    (folder / "down").rename(tmp_path / "elsewhere")
    (folder / "down").symlink_to(tmp_path / "elsewhere")
    folder.chmod(0o555)
    before = sorted(folder.rglob("*"))
    assert_same(open_images(folder), expected)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_that_unpacks_too_far_is_refused(folder, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(members, "_ALWAYS_UNPACKED", 0)
    (folder / "zeros.png").write_bytes(bytes(20_000_000))
    with pytest.raises(UserError, match="past the limit"):
        open_images(shutil.make_archive(tmp_path / "bomb", kind, folder))


def test_accents_match_however_they_are_composed(folder, tmp_path):
    (folder / "across/000.png").rename(folder / "e\u0301.png")
    (tmp_path / "list.csv").write_text("\u00e9.png,a")
    for root in (folder, shutil.make_archive(tmp_path / "packed", "zip", folder)):
        assert len(open_images(tmp_path / "list.csv", image_root=root)) == 1
