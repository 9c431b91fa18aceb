"""However a picture is stored, it gives the same pixels, and what is lost is said."""

import errno
import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources.listing import Listing
from tests.helpers import stripes, write_folder

RGB = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
PLANES, SIZE = np.moveaxis(RGB, -1, 0), RGB.shape[:2]
COMPOSITE = {"imagej": True, "metadata": {"axes": "CYX"}}
RED = np.outer([257, 0, 0], np.arange(256)).astype(np.uint16)
GREY = {"photometric": "minisblack"}
UPRIGHT = {  # by EXIF orientation
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


def last(images):
    return images.raw(np.array([len(images) - 1]))[0]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PLANES, COMPOSITE),
        (PLANES, COMPOSITE | {"colormap": RED}),
        (PLANES, GREY | {"ome": True, "metadata": {"axes": "CYX"}}),
        (PLANES, GREY | {"planarconfig": "separate"}),
        (RGB, GREY | {"planarconfig": "contig"}),
        (RGB, {"compression": "jpeg2000", "compressionargs": {"reversible": True}}),
        (RGB, {"compression": "lerc"}),
        (RGB, {"compression": "png"}),
        (RGB[..., 0], {"compression": "lerc"}),
    ],
)
@pytest.mark.parametrize("kind", [None, "measured"])
def test_every_tiff_of_eight_bits_keeps_its_channels(tmp_path, values, options, kind):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    found = last(open_images(tmp_path, SIZE, reading=ReadOptions(kind)))
    expected = RGB if values.ndim == 3 else RGB[..., :1]
    np.testing.assert_array_equal(found, np.broadcast_to(expected, found.shape))


@pytest.mark.parametrize("compression", [None, "lzw", "lerc"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_a_turned_tiff_is_upright_and_reports_those_sides(tmp_path, orientation, compression):
    tag = ("Orientation", "H", 1, orientation, True)
    tifffile.imwrite(tmp_path / "a.tif", RGB, compression=compression, extratags=[tag])
    expected, found = UPRIGHT[orientation](RGB), inspect(tmp_path)
    assert (found["heights"]["max"], found["widths"]["max"]) == expected.shape[:2]
    np.testing.assert_array_equal(last(open_images(tmp_path, expected.shape[:2])), expected)


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_picture_among_others_is_as_bright(tmp_path, messages, white, suffix):
    write_folder(tmp_path, [RGB] * 3)
    deep = np.rint(RGB * (white / 255)).astype(np.uint16)
    (tifffile if suffix == "tif" else imagecodecs).imwrite(tmp_path / f"z.{suffix}", deep)
    np.testing.assert_array_equal(last(open_images(tmp_path, SIZE)), RGB)
    assert f"read as 8-bit ones: z.{suffix}" in messages.text


def test_signed_bytes_run_from_black_to_white():
    tifffile.imwrite(
        file := io.BytesIO(), (RGB.astype(int) - 128).astype(np.int8), photometric="rgb"
    )
    np.testing.assert_array_equal(Decoder(SIZE)(file)[0].image, RGB)


def test_a_dark_picture_that_was_widened_stays_dark():
    file = io.BytesIO(imagecodecs.png_encode(RGB // 32 * np.uint16(257)))
    np.testing.assert_array_equal(Decoder(SIZE)(file)[0].image, RGB // 32)


@pytest.mark.parametrize("is_array", [False, True])
def test_a_crop_that_drops_most_is_pointed_out(tmp_path, messages, is_array):
    strips = np.zeros((2, 16, 160, 3), np.uint8)
    source = tmp_path / "all.npz" if is_array else write_folder(tmp_path, strips)
    if is_array:
        np.savez(source, images=strips)
    for remedy in ({"stretch": True}, {"image_fit": "tile"}, {"image_size": (16, 160)}):
        inspect(source, **remedy)
    assert "centre crop" not in messages.text
    inspect(source)
    assert "(90%)" in messages.text
    assert "Give --stretch" in messages.text


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_refusal_that_passes_is_not_remembered(tmp_path, monkeypatch, cache_gb):
    source, opened = write_folder(tmp_path, stripes(4, seed=0)[0]), Listing.open

    def refusing(listing, row):
        file = opened(listing, row)
        if row == 1:
            file.close()
            file = Forbidden()
        return file

    class Forbidden(io.BytesIO):
        def read(self, *_):
            raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Listing, "open", refusing)
        for _ in range(2):
            assert len(open_images(source, cache_gb=cache_gb)) == 3
    assert len(open_images(source, cache_gb=cache_gb)) == 4


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
def test_a_lack_of_memory_is_no_fault_of_a_file(tmp_path, monkeypatch, error):
    def failing(_):
        raise error

    source = write_folder(tmp_path, stripes(4, seed=0)[0])
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "tobytes", failing)
        with pytest.raises(MemoryError):
            open_images(source)
    assert len(open_images(source)) == 4


def test_inspect_replaces_only_its_own_results(tmp_path):
    source, out = write_folder(tmp_path / "data", stripes(4, seed=0)[0]), tmp_path / "out"
    assert inspect(source, out) == inspect(source, out)
    (out / "results.json").write_text(mine := '{"accuracy": 1}')
    with pytest.raises(UserError, match="not written by 'inspect'"):
        inspect(source, out)
    assert (out / "results.json").read_text() == mine
    with pytest.raises(UserError, match="holds images of the input"):
        inspect(source, source)
