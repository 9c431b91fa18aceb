"""A folder and its archives list the same examples: none is lost, and nothing else joins them."""

import json
import os
import shutil
import stat
import tarfile
import zipfile

import numpy as np
import pytest

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources import members
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.own_outputs import MARKER
from ssl_trainers.datasets.sources.python_data import store
from ssl_trainers.datasets.video.sources import is_video_source, list_videos
from tests.helpers import stripes, write_folder

CLEAN = ["cat/1.png", "dog/2.png"]


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def packed(folder, kind):
    """Links stay links, as with `tar` and `zip -y`."""
    if kind == "folder":
        return str(folder)
    if kind == "tar":
        return shutil.make_archive(folder, "tar", folder)
    with zipfile.ZipFile(f"{folder}.zip", "w") as archive:
        for path in folder.rglob("*"):
            if path.is_symlink():
                info = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                info.external_attr = stat.S_IFLNK << 16
                archive.writestr(info, os.readlink(path))
            else:
                archive.write(path, path.relative_to(folder))
    return f"{folder}.zip"


@pytest.fixture
def data(tmp_path):
    fill(tmp_path / "data", *CLEAN)
    return tmp_path / "data"


@pytest.fixture(params=["folder", "tar", "zip"])
def listed(request, data):
    return lambda inner="": list_source(packed(data, request.param) + inner)


def test_what_other_software_hides_is_no_class(data, listed, messages):
    folders = ["cat/@eaDir/1.png", "$Recycle.Bin/S-1", "#recycle", "A.lrdata/0", "dog/thumbs"]
    fill(data, *(f"{folder}/1.png" for folder in [*folders, "Thumbnails", "__MACOSX"]))
    assert listed().names == CLEAN
    assert "Thumbnails, dog/thumbs" in messages.text
    assert listed("/Thumbnails").names == ["1.png"]


def test_classes_with_similar_names_stay(data, listed):
    fill(data, "thumbs/1.png", "recycler/1.png", "@home/1.png")
    assert listed().classes == ["@home", "cat", "dog", "recycler", "thumbs"]


def test_our_own_outputs_are_no_examples(data, listed):
    fill(data, f"samples/{MARKER}", "samples/000000.png")
    fill(data, "run/config.yaml", "run/checkpoints/step-1.safetensors", "run/images/1.png")
    for folder in ("", "look/", "cat/"):  # without a marker
        fill(data, f"{folder}montage.png")
        results = dict.fromkeys(["images", "classes", "skipped"])
        (data / folder / "results.json").write_text(json.dumps(results))
    fill(data, "dog/results.json", "dog/montage.png")  # the user's own
    assert listed().names == [*CLEAN, "dog/montage.png"]
    assert listed("/samples").names == ["000000.png"]


def test_inspecting_into_the_data_leaves_it_the_same(tmp_path):
    before = open_images(folder := write_folder(tmp_path / "set", *stripes(6, seed=0))).info()
    inspect(folder, out=folder / "look")
    assert open_images(folder).info() == before


def test_a_manifest_may_name_what_a_search_passes_over(data, tmp_path):
    fill(data, "thumbnails/1.png")
    (tmp_path / "list.csv").write_text("thumbnails/1.png\ncat/1.png")
    listing = list_source(str(tmp_path / "list.csv"), packed(data, "tar"))
    assert listing.read(0) == b"thumbnails/1.png"


def test_videos_among_a_file_servers_previews(tmp_path):
    fill(tmp_path, "run/1.mp4", "run/@eaDir/1.mp4/film.mp4", "run/@eaDir/1.mp4/still.jpg")
    assert is_video_source(str(tmp_path))
    assert list_videos(str(tmp_path)).names == ["run/1.mp4"]


def test_links_are_followed_and_broken_ones_named(data, listed, messages):
    fill(data, ".blobs/abc", ".store/3.png")
    links = {
        "cat/0.png": "../dog/4.png",
        "dog/4.png": "../.blobs/abc",
        "bird": ".store",
        "cat/up": "..",
        "fish": "../unmounted/fish",
        "circle": "circle",
        "dog/5.png": "gone.png",
    }
    for name, target in links.items():
        (data / name).symlink_to(target)
    os.link(data / ".blobs/abc", data / "dog/3.png")
    listing = listed()
    assert listing.names == ["bird/3.png", "cat/0.png", *CLEAN, *(f"dog/{n}.png" for n in "345")]
    assert [listing.read(row) for row in (0, 1, 4)] == [b".store/3.png", *[b".blobs/abc"] * 2]
    with pytest.raises(FileNotFoundError):
        listing.read(6)
    assert "circle (to circle), fish (to ../unmounted/fish)" in messages.text


def test_no_link_leads_out_of_an_archive(data, tmp_path):
    fill(tmp_path, "outside.png")
    (data / "cat/0.png").symlink_to(tmp_path / "outside.png")
    with pytest.raises(FileNotFoundError, match="no file of the archive"):
        list_source(packed(data, "tar")).read(0)


def test_links_that_multiply_are_refused(data, monkeypatch):
    monkeypatch.setattr(members, "MAX_LINKED", 1000)
    for level in range(30):
        (data / str(level)).mkdir()
        for name in "ab":
            (data / str(level) / name).symlink_to(f"../{level + 1}")
    with pytest.raises(UserError, match="past the limit"):
        list_source(packed(data, "tar"))


@pytest.fixture
def spoil(data):
    """Rewrite the tar from its bytes before and after the header of its last member."""

    def spoil(change):
        with tarfile.open(path := data.with_suffix(".tar"), "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(data / CLEAN[0], CLEAN[0])
            middle = tar.offset
            tar.add(data / CLEAN[1], CLEAN[1])
        whole = path.read_bytes()
        path.write_bytes(change(whole[:middle], whole[middle:]))
        return str(path)

    return spoil


@pytest.mark.parametrize(
    "change",
    [
        lambda head, tail: head,
        lambda head, tail: head + tail[:100],
        lambda head, tail: head + b"x" + tail[1:],
        lambda head, tail: head + bytes(512) + tail[512:],
        lambda head, tail: 2 * (head + tail),
    ],
    ids=["cut before", "cut within", "damaged", "zeroed", "joined"],
)
def test_a_tar_that_seems_to_end_at_a_header_is_refused(spoil, change):
    with pytest.raises(UserError, match="not a whole archive"):
        list_source(spoil(change))


def test_a_tar_that_ends_in_many_zeros_is_doubted(spoil, messages):
    list_source(spoil(lambda head, tail: head + tail))
    assert not messages.text
    list_source(spoil(lambda head, tail: head + bytes(50_000)))
    assert "50,000 zero bytes" in messages.text


def test_gaps_among_names_in_python_are_no_classes():
    images, labels = stripes(3, seed=0)[0], ["cat", None, np.nan]
    for data in ((images, np.array(labels, object)), list(zip(images, labels, strict=True))):
        assert open_images(store(data)).labels.tolist() == [0, -1, -1]
