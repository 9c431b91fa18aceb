import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ssl_trainers.losses.noisy_labels import (
    agreement,
    generalised_cross_entropy,
    inlier_weights,
    log_likelihood,
)
from tests.helpers import numpy, tensor


def test_agreement_spans_all_variables():
    def joined(a, b):
        return {"a": tensor(np.array([a], "f4")), "b": tensor(np.array([[b]], "f4"))}

    weights = [
        float(agreement(joined(1, 0), joined(*g), 0)) for g in [(2, 0), (0, 3), (-1, 1), (0, 0)]
    ]
    assert weights == [0.5, 0, -0.5, 0]
    assert float(agreement(joined(1, 0), joined(2, 0), 1)) == pytest.approx(0.4)


def test_likelihood_is_that_of_a_unit_normal():
    x, x_hat = np.random.default_rng(0).normal(size=(2, 4, 6)).astype("f4")
    expected = [multivariate_normal(mean).logpdf(own) for own, mean in zip(x, x_hat, strict=True)]
    np.testing.assert_allclose(numpy(log_likelihood(tensor(x), tensor(x_hat))), expected, rtol=1e-5)


def test_weights_fall_from_one_to_a_half():
    gaps = np.array([0, 10, 60, 69, 75, 1e4])
    omega = numpy(inlier_weights(tensor((-500 - gaps).astype("f4")), -500.0))
    np.testing.assert_allclose(omega, (np.exp(-gaps) + 1e-30) ** 0.01, rtol=1e-5)
    assert omega[[0, 1, -1]] == pytest.approx([1, 0.905, 0.501], abs=1e-3)


@pytest.mark.parametrize("q", [0.0, 0.3, 1.0])
def test_generalised_cross_entropy_matches_its_formula(q):
    random = np.random.default_rng(0)
    logits, labels = 3 * random.normal(size=(6, 4)).astype(np.float32), random.integers(4, size=6)
    p = [np.exp(row[label]) / np.exp(row).sum() for row, label in zip(logits, labels, strict=True)]
    wanted = [(1 - one**q) / q if q else -np.log(one) for one in p]
    np.testing.assert_allclose(generalised_cross_entropy(logits, labels, q), wanted, rtol=1e-4)
