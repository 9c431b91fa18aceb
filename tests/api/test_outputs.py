import json
import os

import h5py
import numpy as np
import pytest

from ssl_trainers.core.state.earlier_outputs import signature
from ssl_trainers.core.state.output_guard import results_file, results_folder, results_picture
from ssl_trainers.datasets.sources.own_outputs import MARKER
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import atomic_path, write_json, write_png

TRANSFER = {"accuracy": 1, "run": "r", "protocol": {}, "checkpoint_step": 4, "test_images": 3}
PIXELS = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize("command", ["embed", "predict", "export", "refine", "report"])
def test_only_an_empty_file_or_an_earlier_result_is_replaced(tmp_path, command):
    (path := tmp_path / "file").touch()
    assert results_file(path, command) == path
    for content in (b"path,class\na.png,cat\n", b"\x89\xff", b"null\n", b'[{"image_id": 1}]\n'):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"not written by '{command}'"):
            results_file(path, command)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(UserError, match="not written by"):
        results_file(pipe, command)


def test_an_input_is_found_through_links_and_archives(tmp_path):
    (archive := tmp_path / "a.zip").touch()
    (link := tmp_path / "link").symlink_to(archive)
    for out, given in ((archive, archive / "train"), (link, archive), (archive, link / "train")):
        with pytest.raises(UserError, match="is an input"):
            results_file(out, "predict", [None, 3, given])


def test_embeddings_of_other_programs_are_kept(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["emb"] = np.eye(2)
    with pytest.raises(UserError, match="not written by"):
        results_file(path, "embed")
    with h5py.File(path, "a") as file:
        file.attrs.update(format_version=1, layer="features", step=1)
    assert results_file(path, "embed") == path


def test_a_run_keeps_its_own_files(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "config.yaml").touch()
    for name in ("checkpoints/step-9.safetensors", "results.json", "config.yaml"):
        with pytest.raises(UserError, match="files of the run"):
            results_file(tmp_path / name, "embed")
    assert results_file(tmp_path / "a.h5", "embed", [tmp_path]).name == "a.h5"


def test_a_folder_keeps_the_results_of_another_command(tmp_path):
    write_json(tmp_path / "results.json", TRANSFER)
    write_png(tmp_path / "confusion.png", PIXELS)
    assert results_folder(tmp_path, "transfer") == tmp_path
    for command in ("inspect", "evaluate", "rank", "score"):
        with pytest.raises(UserError, match="results of 'transfer'"):
            results_folder(tmp_path, command)
    write_json(tmp_path / "results.json", {"accuracy": 0.9})
    with pytest.raises(UserError, match="not written by 'transfer'"):
        results_folder(tmp_path, "transfer")


def test_a_folder_is_marked_with_its_first_result_and_only_if_it_is_ours(tmp_path):
    write_png(tmp_path / "data/cats/a.png", PIXELS)
    look = results_folder(tmp_path / "data/look", "inspect", [tmp_path / "data"])
    assert not look.exists()
    write_png(look / "montage.png", PIXELS)
    assert json.loads((look / MARKER).read_text()) == {"command": "inspect"}
    assert results_folder(look, "inspect", [tmp_path / "data"]) == look
    write_json(results_folder(tmp_path, "inspect", [tmp_path / "data"]) / "results.json", {})
    assert not (tmp_path / MARKER).exists()
    for name in ("data", "data/cats"):
        with pytest.raises(UserError, match="would join them"):
            results_folder(tmp_path / name, "inspect", [tmp_path / "data"])


def test_a_picture_is_known_by_its_signature_or_else_by_its_size(tmp_path):
    write_png(path := tmp_path / "a.png", PIXELS)
    assert results_picture(path, "sample", [], [(8, 8)]) == path
    for inputs, sizes in (([], [(8, 16)]), ([tmp_path], [(8, 8)])):
        with pytest.raises(UserError, match="not written by"):
            results_picture(path, "sample", inputs, sizes)
    write_png(path, PIXELS, **signature("sample"))
    assert results_picture(path, "sample", [tmp_path], []) == path


def test_of_two_writers_the_last_wins(tmp_path):
    path = tmp_path / ("a" * 250)
    with atomic_path(path) as first, atomic_path(path) as second:
        first.write_text("first")
        second.write_text("second")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]
