import numpy as np
import pytest
from scipy.special import expit, softmax

from ssl_trainers.tasks.linear import as_linear

ACTIVATIONS = {"linear": np.asarray, "sigmoid": expit, "softmax": lambda z: softmax(z, axis=1)}
random = np.random.default_rng(0)
FEATURES = (5 + random.normal(size=(20, 300)) * (np.arange(300) % 7)).astype(np.float32)
KERNEL = random.normal(0, 0.02, (300, 3))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_linear_model_is_recovered_also_away_from_its_examples(name):
    def predict(queries):
        return ACTIVATIONS[name](queries @ KERNEL + [1, 0, -1])

    found = as_linear(predict, FEATURES)
    queries = np.random.default_rng(1).normal(size=(9, 300))
    assert found.activation == name
    np.testing.assert_allclose(found(queries), predict(queries), atol=1e-8)


@pytest.mark.parametrize("bend", [np.square, np.sign, lambda z: z[:, 0]])
def test_other_models_are_not(bend):
    assert as_linear(lambda queries: bend((queries - 5) @ KERNEL), FEATURES) is None
