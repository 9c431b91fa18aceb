import numpy as np
import pytest

from ssl_trainers.datasets.labels.folds import stratified_folds
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import batch_positions, few_per_class


@pytest.mark.parametrize(("count", "batch_size"), [(10, 4), (3, 8), (7, 7)])
def test_every_pass_shows_each_example_once(count, batch_size):
    drawn = np.concatenate([batch_positions(count, batch_size, 0, draw) for draw in range(count)])
    passes = drawn.reshape(batch_size, count)
    assert (np.sort(passes) == np.arange(count)).all()
    assert len({tuple(one) for one in passes}) > 1


def test_few_labels_are_balanced_seeded_and_nested(data, messages):
    images = open_images(data / "train")
    few, more, other = (few_per_class(images, n, seed) for n, seed in ((2, 0), (5, 0), (2, 1)))
    assert np.bincount(few.labels).tolist() == [2, 2, 2]
    assert set(few.paths) < set(more.paths)
    assert few.paths != other.paths
    assert len(few_per_class(images, 99, 0)) == len(images)
    assert "fewer than 99" in messages.text


def test_folds_hold_out_everything_once_but_never_a_whole_class():
    labels = np.array([0] * 7 + [1] * 2 + [2])
    folds = stratified_folds(labels, 5, seed=0)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(9))
    assert all(set(labels[training]) == {0, 1, 2} for training, _ in folds)
    assert stratified_folds(np.arange(3), 5, seed=0) == []
