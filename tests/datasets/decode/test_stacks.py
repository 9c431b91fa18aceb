"""NIfTI files and TIFF stacks give their slices, whatever the order of their axes."""

import gzip
import itertools

import numpy as np
import pytest
import tifffile

from ssl_trainers import inspect
from ssl_trainers.datasets.decode import measurements
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.loading.images import open_images
from tests.scans import as_voxels, nibabel, raw, write_nifti

SLICES = np.random.default_rng(0).integers(0, 4096, (5, 16, 20)).astype(np.uint16)
SERIES = np.random.default_rng(1).integers(0, 4096, (2, 5, 3, 16, 20)).astype(np.uint16)  # TZCYX
GREY = {"photometric": "minisblack"}


def opened(source, **reading):
    return open_images(source, (16, 20), reading=ReadOptions(**reading))


@pytest.mark.parametrize("suffix", [".nii", ".NII.GZ"])
def test_every_order_of_nifti_axes_gives_the_same_slices(tmp_path, suffix):
    upright = nibabel.Nifti1Image(as_voxels(SLICES), np.eye(4))
    signs = itertools.product((1, -1), repeat=3)
    for n, turns in enumerate(itertools.product(itertools.permutations(range(3)), signs)):
        nibabel.save(upright.as_reoriented(np.transpose(turns)), tmp_path / f"{n:02d}{suffix}")
    images = opened(tmp_path)
    assert images.paths[:2] == [f"00{suffix}#0", f"00{suffix}#1"]
    np.testing.assert_array_equal(raw(images)[..., 0], np.tile(SLICES, (48, 1, 1)))


def test_thick_slices_keep_the_plane_of_their_acquisition(tmp_path):
    sagittal = SLICES[:, ::-1, ::-1].swapaxes(1, 2)  # The head is up, and the face is left.
    write_nifti(tmp_path / "knee.nii", sagittal, np.diag([4, 1, 1, 1]))
    np.testing.assert_array_equal(raw(opened(tmp_path))[..., 0], SLICES)


def test_scaled_big_endian_and_second_version_files_make_one_set(tmp_path):
    scaled = nibabel.Nifti2Image(as_voxels(SLICES) / 7 - 50, np.eye(4), dtype=np.int16)
    nibabel.save(scaled, tmp_path / "a.nii.gz")
    swapped = nibabel.Nifti1Header(endianness=">")
    nibabel.save(
        nibabel.Nifti1Image(as_voxels(SLICES // 16), np.eye(4), swapped), tmp_path / "b.nii"
    )
    write_nifti(tmp_path / "c.nii", as_voxels(SLICES // 16).astype(np.uint8))
    expected = np.concatenate([SLICES / 7 - 50, SLICES // 16, SLICES // 16])
    np.testing.assert_allclose(raw(opened(tmp_path))[..., 0], expected, atol=0.01)


def test_a_fourth_axis_is_time_or_on_request_channels(tmp_path):
    times = SERIES[:, :, 0]
    write_nifti(tmp_path / "a.nii.gz", np.stack(list(map(as_voxels, times)), -1))
    images = opened(tmp_path)
    assert images.paths[6] == "a.nii.gz#1-1"
    np.testing.assert_array_equal(raw(images)[..., 0], times.reshape(10, 16, 20))
    channels = raw(opened(tmp_path, stacks="channels"))
    np.testing.assert_array_equal(channels, np.moveaxis(times, 0, -1))


def test_a_nifti_file_of_colours_gives_pictures(tmp_path):
    planes = [as_voxels(SERIES[0, :, n] // 16).astype("u1") for n in range(3)]
    write_nifti(tmp_path / "a.nii", np.rec.fromarrays(planes, names="R,G,B"))
    np.testing.assert_array_equal(raw(opened(tmp_path)), np.moveaxis(SERIES[0] // 16, 1, -1))


def test_volumes_that_are_cut_or_too_large_are_named(tmp_path, monkeypatch):
    whole = write_nifti(tmp_path / "whole.nii", as_voxels(SLICES)).read_bytes()
    (tmp_path / "cut.nii").write_bytes(whole[:-10])
    (tmp_path / "cut.nii.gz").write_bytes(gzip.compress(whole)[:-900])
    write_nifti(tmp_path / "large.nii.gz", np.zeros((16, 20, 6), "u2"))
    tifffile.imwrite(tmp_path / "large.tif", SERIES, imagej=True)
    monkeypatch.setattr(measurements, "MAX_BYTES", SLICES.nbytes)
    skipped = inspect(tmp_path)["skipped"]
    assert set(skipped) == {"cut.nii", "cut.nii.gz#3", "cut.nii.gz#4", "large.nii.gz", "large.tif"}
    assert "decodes to more" in skipped["large.tif"] == skipped["large.nii.gz"]


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"compression": "zlib", "byteorder": ">"},
        {"tile": (16, 16, 16), "volumetric": True},
    ],
)
def test_a_declared_tiff_stack_gives_slices(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", SLICES, metadata={"axes": "ZYX"}, **GREY, **options)
    np.testing.assert_array_equal(raw(opened(tmp_path))[..., 0], SLICES)
    np.testing.assert_array_equal(raw(opened(tmp_path, stacks="channels"))[0], np.dstack(SLICES))


@pytest.mark.parametrize(
    ("axes", "kind"), [("TZCYX", "imagej"), ("TCZYX", "ome"), ("CTZYX", "ome")]
)
def test_a_hyperstack_keeps_its_channels_together(tmp_path, axes, kind):
    stored = SERIES.transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes}, **GREY, **{kind: True})
    images = opened(tmp_path)
    assert images.paths[-1] == "a.tif#1-4"
    np.testing.assert_array_equal(raw(images), np.moveaxis(SERIES.reshape(10, 3, 16, 20), 1, -1))


def test_a_stack_of_colour_pages_gives_pictures(tmp_path):
    frames = np.moveaxis(SERIES[0] // 16, 1, -1).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, metadata={"axes": "TYXS"})
    np.testing.assert_array_equal(raw(opened(tmp_path)), frames)


@pytest.mark.parametrize("appended", [False, True])
def test_pages_without_a_name_are_slices_only_on_request(tmp_path, messages, appended):
    for pages in SLICES if appended else [SLICES]:
        tifffile.imwrite(tmp_path / "a.tif", pages, append=True, **GREY)
    assert raw(opened(tmp_path)).shape == (1, 16, 20, 5)
    assert "give --image-stacks slices" in messages.text
    np.testing.assert_array_equal(raw(opened(tmp_path, stacks="slices"))[..., 0], SLICES)
