"""NaN and declared nodata set no level, are filled, and cost no file."""

import numpy as np
import pytest
import tifffile

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.embeddings import Embeddings, thumbnails
from ssl_trainers.datasets.loading.images import open_images
from tests.helpers import write_tiffs

TILES = np.random.default_rng(0).integers(10, 200, (20, 16, 16, 4))


def raw(images):
    return images.raw(np.arange(len(images)))


def write_geotiff(path, values, nodata, photometric="minisblack"):
    tags = [("GDAL_NODATA", "s", 0, nodata, True)] if nodata else []
    tifffile.imwrite(path, values, photometric=photometric, planarconfig="contig", extratags=tags)


@pytest.mark.parametrize(
    ("dtype", "value", "declared"),
    [
        ("float32", -9999, "-9999"),
        ("float32", np.finfo("f4").min, "-3.40282346638529e+38"),
        ("float32", -3.4e38, "-3.4e+38"),
        ("float32", -999.9, "-999.9"),
        ("float32", np.nan, "nan"),
        ("float64", np.nan, None),
        ("float32", np.inf, None),
        ("int16", -32768, "-32768"),
        ("uint16", 0, "0"),
    ],
)
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_gaps_change_neither_levels_nor_other_values(
    tmp_path, messages, dtype, value, declared, cache_gb
):
    tiles = TILES.astype(dtype)
    tiles[3, :, :2] = value
    for number, tile in enumerate(tiles):
        write_geotiff(tmp_path / f"{number:02}.tif", tile, declared)
    images = open_images(tmp_path, cache_gb=cache_gb)
    assert images.reading.levels == (10, 199) * 4
    expected = TILES.astype(float)
    expected[3, :, :2] = TILES[3, :, 2:].mean(axis=(0, 1))
    np.testing.assert_allclose(raw(images), expected, atol=1e-4 if dtype[0] == "f" else 0.5)
    assert "03.tif (128)" in messages.text
    assert "GDAL_NODATA" not in messages.text


def test_bytes_have_gaps_only_as_measurements(tmp_path):
    tile = TILES[0, ..., :3].astype(np.uint8)
    tile[:4] = 255
    write_geotiff(tmp_path / "a.tif", tile, "255", "rgb")
    np.testing.assert_array_equal(raw(open_images(tmp_path))[0], tile)
    assert raw(open_images(tmp_path, reading=ReadOptions("measured"))).max() < 200


def test_a_gap_does_not_spread_when_an_image_is_scaled(tmp_path):
    tile = np.full((32, 32, 2), 5, np.float32)
    tile[:, :3] = -9999
    write_geotiff(tmp_path / "a.tif", tile, "-9999")
    np.testing.assert_allclose(
        raw(open_images(tmp_path, (16, 16), reading=ReadOptions(fit="scale"))), 5
    )


def test_only_tiles_and_files_without_any_value_are_left_out(tmp_path):
    scene = np.random.default_rng(0).random((32, 32, 2), np.float32)
    scene[:16, 16:], scene[20, 20] = np.nan, np.nan
    found = inspect(write_tiffs(tmp_path, [scene, scene * np.nan]), image_size=16)
    assert (found["tiles"], found["skipped_tiles"]) == (3, {"000.tif": 1})
    assert found["filled_values"] == {"000.tif": 2 * 257}
    assert found["skipped"] == {"001.tif": "channel 1 holds only NaN or nodata"}


def test_arrays_are_filled_like_files(tmp_path):
    tiles = TILES.astype(np.float32)
    tiles[3, :, :2] = np.nan
    np.savez(tmp_path / "all.npz", images=tiles)
    files = open_images(write_tiffs(tmp_path / "files", tiles))
    np.testing.assert_array_equal(raw(open_images(tmp_path / "all.npz")), raw(files))
    tiles[5, ..., 1] = np.nan
    np.savez(tmp_path / "all.npz", images=tiles)
    with pytest.raises(UserError, match=r"Rows 5 .* no finite value"):
        open_images(tmp_path / "all.npz")


@pytest.mark.parametrize(("value", "declared"), [(-9999, "-9999"), (np.nan, None)])
def test_gaps_do_not_wash_out_a_thumbnail(tmp_path, value, declared):
    tile, clean = TILES[:1].astype(np.float32).repeat(2, axis=0)
    tile[:, :2], clean[:, :2] = value, clean[:, 2:].mean(axis=(0, 1), dtype=np.float64)
    tile[..., 2], clean[..., 2] = value, 0  # a channel without any value is black
    write_geotiff(tmp_path / "gaps.tif", tile, declared)
    write_geotiff(tmp_path / "clean.tif", clean, None)
    paths = ["gaps.tif#0,0", "clean.tif"]
    embeddings = Embeddings(tmp_path / "e.h5", np.zeros((2, 1)), paths, data=str(tmp_path))
    np.testing.assert_array_equal(*thumbnails(embeddings, [0, 1], 32))
