"""HEIC gives the picture that a phone shows, and JPEG 2000 keeps its depth."""

import shutil
import sys

import imagecodecs
import numpy as np
import pytest

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.decode import pictures
from ssl_trainers.datasets.loading.images import open_images
from tests.helpers import ROOT, stripes, write_folder

pytest.importorskip("pi_heif")

# pillow-heif wrote both, 64 high and 32 wide, with red above blue. One is stored on its side.
HEIC = ROOT / "tests" / "stored" / "heic"


@pytest.mark.parametrize(("file", "bright"), [("turned.heic", 255), ("ten-bits.heic", 127)])
@pytest.mark.parametrize("name", ["IMG_0001.HEIC", "mislabelled.jpg"])
def test_heic_is_upright_and_has_eight_bits(tmp_path, file, bright, name):
    shutil.copy(HEIC / file, tmp_path / name)
    images = open_images(tmp_path, (64, 32))
    assert images.original_sizes.tolist() == [[64, 32]]
    (picture,) = images.raw(np.arange(1)).astype(int)
    np.testing.assert_allclose(picture[[8, 56], 16], [[bright, 0, 0], [0, 0, bright]], atol=4)


def test_a_large_heic_file_is_skipped(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 2000)
    assert (
        list(inspect(HEIC)["skipped"].values())
        == ["larger than 2,000 pixels; try --image-fit tile"] * 2
    )


def test_without_the_extra_a_few_are_named_and_many_are_refused(tmp_path, monkeypatch, messages):
    write_folder(tmp_path, stripes(4, seed=0)[0])
    for name in ("a.heic", "b.jpg"):
        shutil.copy(HEIC / "turned.heic", tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pi_heif", None)
        assert len(open_images(tmp_path, (16, 16))) == 4
        assert messages.text.count("pip install '.[heic]'") == 2
        with pytest.raises(UserError, match=r"pip install '\.\[heic\]'"):
            inspect(HEIC)
    assert len(open_images(tmp_path, (16, 16))) == 6


@pytest.mark.parametrize("suffix", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("channels", "dtype", "bits"),
    [(3, "u1", 8), (1, "u2", 12), (3, "u2", 16), (1, "i2", 16), (5, "u1", 8)],
)
def test_jpeg_2000_loses_no_bit_and_no_channel(tmp_path, suffix, channels, dtype, bits):
    values = np.random.default_rng(0).integers(0, 2**bits, (16, 16, channels)).astype(dtype)
    options = {"codecformat": suffix, "bitspersample": bits, "planar": False}
    encoded = imagecodecs.jpeg2k_encode(values.squeeze(), 0, **options)
    (tmp_path / f"a.{suffix.upper()}").write_bytes(encoded)
    np.testing.assert_array_equal(open_images(tmp_path).raw(np.arange(1))[0], values)
