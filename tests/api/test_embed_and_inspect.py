import shutil

import h5py
import numpy as np
from PIL import Image

from ssl_trainers import embed, inspect
from tests.helpers import SAMPLE


def read(path):
    with h5py.File(path) as file:
        return dict(zip(file["paths"].asstr()[:], file["emb"][:], strict=True))


def test_rows_follow_their_paths(pretrained, data, tmp_path):
    whole = read(embed(pretrained, data / "val", tmp_path / "whole.h5"))
    part = shutil.copytree(data / "val" / "down", tmp_path / "part")
    (part / "002.png").write_text("damaged")
    (part / "005.png").rename(part / "é 5.png")
    found = read(embed(pretrained, part, tmp_path / "part.h5"))
    assert (len(whole), len(found)) == (21, 6)
    for name, original in (("é 5.png", "down/005.png"), ("020.png", "down/020.png")):
        np.testing.assert_allclose(found[name], whole[original], atol=1e-6)


def test_other_checkpoints_layers_and_colours(pretrained, tmp_path):
    first, last = (
        read(
            embed(
                pretrained, SAMPLE / "test.npz", tmp_path / "e.h5", layer="conv2", checkpoint=step
            )
        )
        for step in (2, None)
    )
    assert len(first) == 1000
    assert first["999"].shape == (8 * 8 * 16,)
    assert not np.allclose(first["999"], last["999"])


def test_inspect(data, tmp_path):
    folder = shutil.copytree(data / "val", tmp_path / "set")
    Image.new("L", (50, 30)).save(folder / "loose.jpg")
    (folder / "down" / "bad.png").write_text("damaged")
    expected = {
        "images": 22,
        "classes": {"across": 7, "diagonal": 7, "down": 7},
        "unlabelled": 1,
        "heights": {"min": 16, "median": 16, "max": 30},
        "widths": {"min": 16, "median": 16, "max": 50},
        "default_image_size": 16,
        "formats": {"PNG": 21, "JPEG": 1},
        "modes": {"RGB": 21, "L": 1},
        "skipped": {"down/bad.png": "not in a known image format"},
        "channels": 3,
        "bits": 8,
        "image_kind": "picture",
        "suggested_preset": "photo",
    }
    found = inspect(folder, tmp_path / "out")
    assert {key: found[key] for key in expected} == expected
    assert Image.open(tmp_path / "out" / "montage.png").size == (12 * 16, 3 * 16)


def test_inspect_reports_a_set_with_nothing_readable(tmp_path):
    (tmp_path / "bad.png").write_text("damaged")
    found = inspect(tmp_path, tmp_path / "out")
    assert (found["images"], list(found["skipped"])) == (0, ["bad.png"])
