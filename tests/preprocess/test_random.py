import numpy as np
import pytest
from scipy import stats

from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor


def source(keys):
    return Random(tensor(np.array(keys, np.uint32)))


def test_a_row_depends_on_its_key_alone():
    whole, part = (numpy(source(keys).uniform((5,))) for keys in ([3, 1, 4], [4]))
    np.testing.assert_array_equal(whole[2:], part)


def test_draws_are_uniform_and_unrelated_even_for_neighbouring_keys():
    random = source(range(5000))
    first, second = numpy(random.uniform((4,))), numpy(random.uniform((4,)))
    assert stats.kstest(first.ravel(), "uniform").pvalue > 0.01
    columns = np.concatenate([first, second, np.roll(first, 1, axis=0)], axis=1)
    assert np.abs(np.corrcoef(columns.T) - np.eye(12)).max() < 0.06


def test_distributions():
    random = source(range(200))
    assert stats.kstest(numpy(random.normal((100,), 0.1)).ravel(), "norm", (0, 0.1)).pvalue > 0.01
    assert np.unique(numpy(random.integers(-2, 2))).tolist() == [-2, -1, 0, 1, 2]
    dropped = numpy(random.dropout(tensor(np.ones((200, 100), "f4")), 0.2))
    assert np.unique(dropped).tolist() == [0, 1.25]
    assert dropped.mean() == pytest.approx(1, abs=0.02)
