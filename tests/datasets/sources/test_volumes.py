"""Slices are found, named and grouped alike in folders, archives and manifests."""

import gzip
import shutil
import sys

import numpy as np
import pytest
import tifffile

from ssl_trainers import UserError
from ssl_trainers.datasets.checks.overlap import shared_images
from ssl_trainers.datasets.labels.folds import groups_of, with_groups
from ssl_trainers.datasets.labels.masks import MaskStore, find_masks
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import split_by_share
from ssl_trainers.datasets.sources import folder
from ssl_trainers.datasets.sources.containers import unpacking
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.evaluators.probes.splits import LabelledSets, SplitSettings
from tests.helpers import stripes, write_folder
from tests.scans import as_voxels, dicom, raw, save, write_nifti

SLICES = np.random.default_rng(0).integers(0, 4096, (24, 16, 16)).astype(np.uint16)
DISC = ["a/IM1", "a/IM2", "b/1.2.840.77", "b/IM.002", "c/cine#0", "c/cine#1"]


@pytest.fixture
def disc(tmp_path):
    """Three series of two patients, beside what else a scanner writes."""
    root = tmp_path / "disc"
    for number, name in enumerate(DISC[:4]):
        own = {"SeriesInstanceUID": f"1.{number // 2}", "StudyInstanceUID": f"2.{number // 2}"}
        save(dicom(SLICES[number], PatientID="ann", **own), root / name)
    old = dicom(SLICES[4:6], PatientName="Bo", StudyInstanceUID="2.9")
    del old.file_meta
    (root / "c").mkdir()
    old.save_as(root / "c" / "cine", implicit_vr=True)  # without a preamble
    for name in ("DICOMDIR", "a/report", "b/plan.dcm"):
        save(dicom(None), root / name)
    (root / "README").write_text("A viewer is included.")
    return root


def partition(images):
    return np.unique(groups_of(images), return_inverse=True)[1].tolist()


def manifest(path, *rows):
    path.write_text("\n".join(rows))
    return path


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_scanners_files_are_found_and_grouped(disc, packing, messages):
    images = open_images(shutil.make_archive(disc, packing, disc) if packing else disc)
    assert (images.paths, images.classes, images.skipped) == (DISC, ("a", "b", "c"), {})
    np.testing.assert_array_equal(raw(images)[..., 0], SLICES[:6])
    assert partition(images) == partition(with_groups(images, "Study")) == [0, 0, 1, 1, 2, 2]
    assert partition(with_groups(images, "patient")) == [0, 0, 0, 0, 1, 1]
    assert len(set(partition(with_groups(images, "path")))) == 6
    assert "2 DICOM files" in messages.text
    with pytest.raises(UserError, match="or group by volume or patient"):
        with_groups(images, "site")


@pytest.mark.parametrize("packed", [False, True])
def test_a_manifest_names_files_frames_and_series(disc, packed):
    rows = "path,label", "c/cine#1,x", "a,y", "b\\IM.002,z"
    root = shutil.make_archive(disc, "zip", disc) if packed else None
    images = open_images(manifest(disc / "list.csv", *rows), image_root=root)
    assert images.paths == ["c/cine#1", "a/IM1", "a/IM2", "b/IM.002"]
    assert images.labels.tolist() == [0, 1, 1, 2]
    np.testing.assert_array_equal(raw(images)[..., 0], SLICES[[5, 0, 1, 3]])
    assert partition(with_groups(images, "patient")) == [0, 1, 1, 1]


def test_a_manifests_paths_may_lead_through_archives(disc, tmp_path):
    for packing in ("zip", "tar"):
        shutil.make_archive(disc, packing, disc)
    rows = ["path", "disc.zip/c/cine#1", "disc/a/IM2", f"{disc}.tar/b/IM.002", "disc.zip/a/IM1"]
    images = open_images(manifest(tmp_path / "list.csv", *rows))
    np.testing.assert_array_equal(raw(images)[..., 0], SLICES[[5, 1, 3, 0]])
    assert partition(images) == [0, 1, 2, 1]
    with pytest.raises(UserError, match=r"1 of the 5 files.*disc\.zip/a/IM9"):
        open_images(manifest(tmp_path / "list.csv", *rows, "disc.zip/a/IM9"))


def test_a_row_that_names_a_volume_labels_all_its_slices(tmp_path):
    write_nifti(tmp_path / "a.nii.gz", as_voxels(SLICES[:3]))
    write_nifti(tmp_path / "b.nii", as_voxels(SLICES[3:6]))
    rows = ["path,label,site", "a.nii.gz,x,7", "b.nii#2,y,7", "b.nii#0,,8"]
    images = open_images(manifest(tmp_path / "list.csv", *rows))
    assert images.labels.tolist() == [0, 0, 0, 1, -1]
    np.testing.assert_array_equal(raw(images)[..., 0], SLICES[[0, 1, 2, 5, 3]])
    assert partition(images) == [0, 0, 0, 1, 1]
    assert partition(with_groups(images, "site")) == [0, 0, 0, 0, 1]
    for row, message in (("b.nii#3,y,7", "only #0 to #2"), ("a.nii.gz#1,y,7", "two classes")):
        with pytest.raises(UserError, match=message):
            open_images(manifest(tmp_path / "list.csv", *rows, row))


def test_what_two_sets_share_is_told_by_a_file(disc, messages):
    train = open_images(manifest(disc / "a.csv", "path,label", "a,x", "c/cine#0,y"))
    test = open_images(manifest(disc / "b.csv", "path,label", "b,x", "c/cine#1,y"))
    LabelledSets.of(train, test, None, SplitSettings())
    assert "share the volume of c/cine#1." in messages.text
    with pytest.raises(UserError, match=r"share the patient of b/1\.2\.840\.77, of c/cine#1\."):
        LabelledSets.of(train, test, None, SplitSettings(group_by="patient"))


def test_blank_slices_and_repeats_within_a_volume_are_no_leak(tmp_path):
    for name, own in (("a", [0, 0, 1]), ("b", [2, 3, 1])):
        write_nifti(tmp_path / f"{name}.nii", as_voxels([0 * SLICES[0], *SLICES[own]]))
    images = open_images(tmp_path)
    assert shared_images(images, images) == [("b.nii#3", "a.nii#3")]


def test_a_missing_patient_is_not_guessed(disc):
    save(dicom(SLICES[9]), disc / "nameless.dcm")
    with pytest.raises(UserError, match=r"No header gives the patient of nameless\.dcm"):
        with_groups(open_images(disc), "patient")


def test_no_split_divides_a_stack(tmp_path):
    for number, stack in enumerate(SLICES.reshape(8, 3, 16, 16)):
        (own := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        tifffile.imwrite(own / f"{number}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    images = open_images(tmp_path)
    folds = LabelledSets.of(images, None, None, SplitSettings(folds=4)).splits()
    for train, test, *_ in [*folds, split_by_share(images, 0.25, 0)]:
        ours, theirs = ({path.split("#")[0] for path in one.paths} for one in (train, test))
        assert (len(ours), len(theirs), ours & theirs) == (6, 2, set())


@pytest.mark.parametrize("listed", [False, True])
def test_each_slice_gets_its_slice_of_a_volume_of_masks(tmp_path, listed):
    masks = (SLICES[:3] > 2000).astype(np.uint8)
    write_nifti(tmp_path / "images" / "a.nii.gz", as_voxels(SLICES[:3]))
    write_nifti(tmp_path / "labels" / "a.nii", as_voxels(masks))
    rows = "path,mask", "images/a.nii.gz,labels/a.nii"
    listing = list_source(str(manifest(tmp_path / "list.csv", *rows) if listed else tmp_path))
    store = MaskStore("", listing.names, find_masks("", listing, ()), ["0", "1"])
    np.testing.assert_array_equal([store(row) for row in range(len(listing.names))], masks)


def test_a_compressed_volume_is_not_decompressed_for_each_slice(tmp_path, monkeypatch):
    write_nifti(tmp_path / "a.nii.gz", as_voxels(SLICES))
    monkeypatch.setattr(unpacking, "_recent_parts", unpacking._Recent(0))  # as in a large set
    rewind, rewinds = gzip._GzipReader._rewind, []
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda self: rewinds.append(rewind(self)))
    images = open_images(tmp_path, cache_gb=0)
    for order in np.random.default_rng(0).integers(0, 24, (100, 1)):
        np.testing.assert_array_equal(images.raw(order)[..., 0], SLICES[order])
    assert images.streamed
    assert 0 < len(rewinds) < 12


def test_stray_files_need_no_extra_and_are_hardly_opened(tmp_path, disc, monkeypatch):
    photos = write_folder(tmp_path / "photos", stripes(3, seed=0)[0])
    for number in range(500):
        (photos / f"note{number}").write_text("text")
    opened, start_of = [], folder._start_of
    monkeypatch.setattr(folder, "_start_of", lambda *file: opened.append(file) or start_of(*file))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert len(open_images(photos)) == 3
    assert len(opened) <= 64
    (photos / "000.png").rename(photos / "bare")
    assert len(open_images(manifest(photos / "list.csv", "path", "bare"))) == 1
    with pytest.raises(UserError, match=r"pip install '\.\[medical\]'"):
        open_images(disc)
