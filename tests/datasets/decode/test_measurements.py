"""Deep and many-channelled files keep every value."""

import io
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ssl_trainers import UserError, convert_range
from ssl_trainers.datasets.checks.orientation import has_upright_orientation
from ssl_trainers.datasets.decode import measurements
from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.decode.levels import estimate_levels, normalised, restored
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.datasets.loading.images import open_images
from tests.helpers import SAMPLE, bands, stripes, write_folder, write_tiffs

VALUES = np.random.default_rng(0).integers(0, 4096, (16, 16, 5)).astype(np.uint16)
PLANES = np.moveaxis(VALUES, -1, 0)
GREY = {"photometric": "minisblack"}


def raw(images):
    return images.raw(np.arange(len(images)))


def page_by_page(path):
    for plane in PLANES:
        tifffile.imwrite(path, plane, append=True)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: tifffile.imwrite(path, VALUES, planarconfig="contig", **GREY),
        lambda path: tifffile.imwrite(path, PLANES, planarconfig="separate", **GREY),
        lambda path: tifffile.imwrite(path, PLANES, imagej=True, metadata={"axes": "CYX"}),
        lambda path: tifffile.imwrite(path, PLANES, ome=True, metadata={"axes": "CYX"}),
        lambda path: tifffile.imwrite(path, VALUES, **GREY),
        lambda path: tifffile.imwrite(path, PLANES, compression="lzw", byteorder=">", **GREY),
        lambda path: tifffile.imwrite(path, PLANES, bigtiff=True, tile=(16, 16), **GREY),
        page_by_page,
    ],
)
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_every_layout_of_tiff_gives_the_same_values(tmp_path, save, cache_gb):
    save(tmp_path / "a.TIF")
    np.testing.assert_array_equal(raw(open_images(tmp_path, cache_gb=cache_gb))[0], VALUES)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "float32", "float64"])
def test_no_precision_is_lost_in_files_archives_or_arrays(tmp_path, dtype):
    values = (VALUES / 3 - 100 * (dtype[0] != "u")).astype(dtype)
    write_tiffs(tmp_path / "tiff", [values])
    (tmp_path / "npy").mkdir()
    np.save(tmp_path / "npy" / "a.npy", values)
    np.savez(tmp_path / "all.npz", images=[values])
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "tiff")
    for source in ("tiff", "npy", "all.npz", packed):
        assert raw(open_images(tmp_path / source)).tobytes() == values.tobytes()


def test_a_png_of_16_bits_a_colour(tmp_path):
    colours = np.ascontiguousarray(VALUES[..., :3])
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(colours))
    np.testing.assert_array_equal(raw(open_images(tmp_path))[0], colours)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_fourth_band_is_not_transparency(tmp_path, dtype):
    values = VALUES[..., :4].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(raw(open_images(tmp_path))[0], values)


def test_channels_are_chosen_from_one_and_in_any_order(tmp_path):
    write_tiffs(tmp_path, [VALUES])
    chosen = open_images(tmp_path, reading=ReadOptions(channels=(5, 2)))
    np.testing.assert_array_equal(raw(chosen)[0], VALUES[..., [4, 1]])
    assert chosen.showing([2]).shown == (1,)
    with pytest.raises(UserError, match="up to three of 5, 2"):
        chosen.showing([1])
    with pytest.raises(UserError, match="channel 6, but"):
        open_images(tmp_path, reading=ReadOptions(channels=(6,)))


def test_levels_ignore_a_hot_pixel_and_survive_a_constant_channel():
    sample = np.random.default_rng(0).uniform(100, 200, (5000, 2)) * [1, 0]
    sample[0, 0] = 65535
    levels = estimate_levels(sample)
    assert levels[0] == sample[:, 0].min()
    assert 200 < levels[1] < 301
    shares = normalised(sample, levels)
    assert (shares.min(), shares.max()) == (0, 1)
    np.testing.assert_allclose(restored(shares, levels)[1:], sample[1:], rtol=1e-6)


def test_a_set_on_another_scale_is_pointed_out(tmp_path, messages):
    open_images(write_tiffs(tmp_path, [VALUES]), reading=ReadOptions(levels=(0, 255)))
    assert "of channel 1" in messages.text


def test_odd_files_are_named(tmp_path, messages):
    images = list(bands(12, seed=0)[0].astype(np.float32))
    images[3] = images[3][..., :4]
    images[7][..., 0] = np.nan
    assert len(open_images(write_tiffs(tmp_path, images))) == 10
    assert "003.tif (4 channels, where most have 5)" in messages.text
    assert "007.tif (channel 1 holds only NaN or nodata)" in messages.text


def test_bands_are_never_dropped_in_silence(tmp_path):
    write_tiffs(tmp_path, [VALUES])
    for name in "abc":
        tifffile.imwrite(tmp_path / f"{name}.tif", VALUES[..., :3].astype(np.uint8))
    with pytest.raises(UserError, match=r"other channels.*000\.tif"):
        open_images(tmp_path)


def test_stacks_and_giants_are_refused_from_the_header(monkeypatch):
    tifffile.imwrite(stack := io.BytesIO(), np.zeros((2, 5, 9, 9), "u2"), **GREY)
    with pytest.raises(DecodeError, match="one image per file"):
        measurements.read_header(stack)
    tifffile.imwrite(file := io.BytesIO(), PLANES, **GREY)
    monkeypatch.setattr(measurements, "MAX_BYTES", VALUES.nbytes - 1)
    with pytest.raises(DecodeError, match="decodes to more"):
        measurements.read_values(file)


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_tiles_cover_each_file_at_its_own_resolution(tmp_path, cache_gb):
    random = np.random.default_rng(0)
    files = [random.integers(0, 4096, (*size, 2), "u2") for size in ((40, 32), (16, 16), (17, 50))]
    images = open_images(write_tiffs(tmp_path, files), (16, 16), cache_gb=cache_gb)
    assert images.tile_counts.tolist() == [6, 1, 8]
    tiles, rebuilt = images.each_tile(), [np.zeros_like(one) for one in files]
    for path, tile in zip(tiles.paths, raw(tiles), strict=True):
        top, left = map(int, path.partition("#")[2].split(","))
        rebuilt[int(path[:3])][top : top + 16, left : left + 16] = tile
    assert all(map(np.array_equal, files, rebuilt))
    assert images.subset(np.array([2, 1])).each_tile().paths[-2:] == ["002.tif#1,34", "001.tif#0,0"]

    centres = open_images(tmp_path, (16, 16), reading=ReadOptions(fit="crop"), cache_gb=cache_gb)
    np.testing.assert_array_equal(raw(centres)[0], files[0][12:28, 8:24])


def test_photographs_can_be_tiled_too(tmp_path):
    (picture,), _ = stripes(1, seed=0, side=32)
    tiles = open_images(
        write_folder(tmp_path, [picture]), (16, 16), reading=ReadOptions(fit="tile")
    )
    np.testing.assert_array_equal(raw(tiles.each_tile())[3], picture[16:, 16:])


def test_a_deep_file_among_photographs_is_a_picture(tmp_path, messages):
    write_folder(tmp_path, stripes(3, seed=0)[0])
    Image.new("I;16", (16, 16), 257 * 100).save(tmp_path / "deep.png")
    assert (raw(open_images(tmp_path))[-1] == 100).all()
    assert "read as 8-bit ones: deep.png" in messages.text


def test_a_faint_channel_is_stretched_to_be_seen():
    shown = Display((4,), stretch=True)(bands(3, seed=0)[0] / 4095)
    assert (shown.min(), shown.max()) == (0, 255)
    assert (shown[..., 0] == shown[..., 2]).all()


def test_clothes_have_an_up_until_they_are_turned_at_random():
    clothes = np.load(SAMPLE / "test.npz")["images"].reshape(-1, 28, 28, 1)
    turns = np.random.default_rng(0).integers(4, size=len(clothes))
    assert has_upright_orientation(clothes)
    assert has_upright_orientation(np.array(list(map(np.rot90, clothes, turns)))) is False
    assert has_upright_orientation(clothes[:5]) is None


@pytest.mark.parametrize("name", ["-1->1", "0->1", "0->255"])
def test_every_byte_survives_each_range(name):
    values = np.arange(256, dtype=np.uint8)
    again = convert_range(convert_range(values, "0->255", name), name, "0->255")
    assert again.tobytes() == values.tobytes()


def test_ranges_clip_and_have_names():
    assert convert_range([-2, 0, 2], "-1->1", "0->255").tolist() == [0, 128, 255]
    assert convert_range([2], "0->1", "-1->1", clip=False).tolist() == [3]
    with pytest.raises(UserError, match="Unknown range '0->2'"):
        convert_range([0], "0->2", "0->1")
