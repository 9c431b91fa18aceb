from dataclasses import replace

import numpy as np
import pytest

from benchmarks import planting
from ssl_trainers.datasets.checks import overlap
from ssl_trainers.datasets.checks.copies import Copy, near_copies, originals_of
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.checks.quality import blankness, blurriness
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sources.python_data import store
from ssl_trainers.utils import neighbours
from tests.helpers import in_memory, stripes
from tests.textures import alike, changed, clouds


def thumbnails(*parts):
    return thumbnails_of(in_memory(np.concatenate(parts)))


@pytest.mark.parametrize("make", [clouds, alike])
def test_each_kind_of_copy_is_found_and_nothing_else(make):
    images = make(90, seed=0)
    copies = [changed(images[n], planting.COPIES[n % 5], n) for n in range(15)]
    within = near_copies(thumbnails(images, copies))
    assert {(min(one[:2]), max(one[:2])) for one in within} == {(n, 90 + n) for n in range(15)}
    between = near_copies(thumbnails(copies, make(20, seed=1)), thumbnails(images))
    assert [one[:2] for one in between] == [(n, n) for n in range(15)]


def test_a_small_gallery_borrows_what_is_common_from_the_queries():
    many, few = (thumbnails(stripes(count, seed=count)[0]) for count in (90, 4))
    assert near_copies(many, few) == []


def test_stripes_that_a_shift_would_align_are_no_copies():
    assert near_copies(thumbnails(stripes(90, seed=0)[0])) == []


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_tiny_sets_and_blanks(count):
    assert near_copies(thumbnails(clouds(3, seed=0))[:count]) == []
    assert near_copies(thumbnails(np.zeros((3, 8, 8, 1), np.uint8))[:count]) == []


def test_many_copies_of_one_image_form_one_group():
    images = clouds(300, seed=0, side=32)
    copies = [changed(images[7], change, 1) for change in planting.COPIES[:4]]
    found = originals_of(near_copies(thumbnails(images, copies, images[[7] * 9])), range(313))
    assert {n: one.original for n, one in found.items()} == dict.fromkeys(range(300, 313), 7)


def test_a_drifting_scene_keeps_several_images():
    chain = [Copy(n, n + 1, 0.98) for n in range(8)]
    assert set(range(9)) - originals_of(chain, range(9)).keys() == {0, 3, 6}


def test_the_warning_names_near_copies_apart_from_exact_ones(monkeypatch):
    images = clouds(40, seed=0)
    copies = [images[3], changed(images[5], planting.cropped), images[9, :, ::-1]]
    train, test = in_memory(images), in_memory(np.concatenate([copies, clouds(9, seed=1)]))
    exact, near = warn_of_overlap(train, test)
    assert exact.startswith("1 of the 12")
    assert near.startswith("2 of the 12")
    assert "1 ≈ 5, 2 ≈ 9." in near
    monkeypatch.setattr(overlap, "_MOST_SEARCHED", 11)
    assert warn_of_overlap(train, test)[1].startswith("At least")


def test_copies_within_a_group_leak_nothing():
    images = clouds(20, seed=0)
    both = in_memory(np.concatenate([images, images[:1, :, ::-1]]))
    (warning,) = warn_of_overlap(both, both)
    assert "20 ≈ 0." in warning
    grouped = replace(both, groups=np.arange(21) % 20)
    assert warn_of_overlap(grouped, grouped) == []


def test_blank_and_blurred_images_are_told_from_faint_and_sharp_ones():
    images = clouds(40, seed=0)
    faults = [changed(images[0], planting.blank, n) for n in range(6)]
    faults += [changed(images[n], planting.blurred, n) for n in range(4)]
    every = in_memory(np.concatenate([faults, images]))
    blank, blurred = (
        blankness(every, thumbnails_of(every)),
        blurriness(every.subset(np.arange(6, 50))),
    )
    assert np.flatnonzero(blank).tolist() == [0, 1, 2, 3, 4, 5]
    assert np.flatnonzero(blurred).tolist() == [0, 1, 2, 3]
    for faint in (images // 40, np.concatenate([images, 60 + images[:8] // 40])):
        assert not blankness(in_memory(faint), thumbnails(faint)).any()


def test_dark_and_calm_measurements_are_no_blanks():
    values = clouds(30, seed=0).astype(np.uint16) * 16
    values[:6] //= 400
    values[6] = 900
    images = open_images(store(values))
    assert np.flatnonzero(blankness(images, thumbnails_of(images))).tolist() == [6]


@pytest.mark.parametrize("most_exact", [0, 5000])
def test_neighbours_are_the_nearest_and_never_the_vector_itself(most_exact, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_EXACT", most_exact)
    x = np.random.default_rng(0).normal(size=(1700, 3)).astype(np.float32)
    x[1:4] = x[0]
    positions, distances = neighbours.nearest_others(x, 5)
    assert (positions != np.arange(len(x))[:, None]).all()
    exact = np.sort(np.square(x[:, None] - x).sum(axis=2), axis=1)[:, 1:6]
    np.testing.assert_allclose(distances, exact, atol=1e-4)
