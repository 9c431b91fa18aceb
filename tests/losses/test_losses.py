import math

import numpy as np
import pytest

from ssl_trainers.losses import correct, cross_entropy, mean_squared_error
from tests.helpers import numpy, tensor

random = np.random.default_rng(0)


def test_cross_entropy_against_a_loop():
    logits, labels = random.normal(0, 3, (9, 5)).astype("f4"), random.integers(0, 5, 9, "i4")
    rows = list(zip(logits, labels, strict=True))
    slow = [-math.log(math.exp(row[label]) / sum(map(math.exp, row))) for row, label in rows]
    assert float(cross_entropy(tensor(logits), labels)) == pytest.approx(np.mean(slow), rel=1e-5)
    assert numpy(correct(logits, labels)).tolist() == [
        row[label] == max(row) for row, label in rows
    ]


def test_cross_entropy_at_the_extremes():
    labels = np.zeros(2, "i4")
    assert float(cross_entropy(tensor(np.zeros((2, 6), "f4")), labels)) == pytest.approx(
        math.log(6)
    )
    assert float(cross_entropy(tensor(np.float32([[-100, 100]] * 2)), labels)) == 200


def test_a_masked_error_divides_by_the_masked_values():
    a, b = random.normal(size=(2, 3, 4, 4, 2)).astype("f4")
    mask = (random.random((4, 4, 1)) < 0.3).astype("f4")
    slow = [(a[i] - b[i]) ** 2 for i in np.ndindex(a.shape) if mask[i[1], i[2], 0]]
    assert float(mean_squared_error(a, b, mask)) == pytest.approx(np.mean(slow), rel=1e-5)
    assert float(mean_squared_error(a, b, 0 * mask)) == 0
    assert 30 * float(mean_squared_error(a + 0.1, a)) == pytest.approx(0.3, rel=1e-4)
