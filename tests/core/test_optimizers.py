import numpy as np
import pytest

from ssl_trainers.core.optimization.optimizers import LARC, Adam, Muon, orthogonalised
from tests.helpers import numpy, tensor


def draw(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(20, 6), (6, 20), (8, 8), (5, 1)])
def test_orthogonalising_is_four_quintics_of_the_singular_values(shape):
    matrix = draw(*shape)
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(
        numpy(orthogonalised(tensor(matrix))), left * values @ right, atol=1e-4
    )


def first_step(optimizer, gradient):
    slots = [tensor(np.zeros_like(gradient))] * 2
    return numpy(optimizer.update(tensor(gradient), slots, 0.1, tensor(np.float32(1)))[0])


def test_muon_steps_like_adam_in_size_whatever_the_gradients_scale():
    gradient = draw(3, 3, 8, 16)
    step = first_step(Muon(0.1), gradient)
    np.testing.assert_allclose(first_step(Muon(0.1), 1e-4 * gradient), step, atol=1e-5)
    assert np.sqrt(np.mean(step**2)) == pytest.approx(0.2 * 0.1, rel=0.25)
    assert not first_step(Muon(0.1), 0 * gradient).any()
    np.testing.assert_array_equal(first_step(Muon(0.1), draw(9)), first_step(Adam(0.1), draw(9)))


def test_larc_shortens_only_the_long_steps_of_kernels():
    def trusted(gradient, weight):
        return numpy(LARC(0.5).trusted(tensor(gradient), tensor(weight), 0.5))

    weight = draw(4, 5)
    assert 0.5 * np.linalg.norm(trusted(9 * weight, weight)) == pytest.approx(
        0.02 * np.linalg.norm(weight), rel=1e-5
    )
    for gradient, of in ((weight / 100, weight), (weight, 0 * weight), (weight[0], weight[0])):
        np.testing.assert_array_equal(trusted(gradient, of), gradient)


def test_epsilon_hat_gives_the_adam_of_tensorflow_1():
    import tensorflow as tf

    weight = tf.Variable(ours := draw(5))
    mean, mean_square, slots = tf.Variable(0 * ours), tf.Variable(0 * ours), [tensor(0 * ours)] * 2
    for count, gradient in enumerate(draw(3, 5), 1):
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=mean.handle,
            v=mean_square.handle,
            beta1_power=0.9**count,
            beta2_power=0.999**count,
            lr=0.1,
            beta1=0.9,
            beta2=0.999,
            epsilon=1.0,
            grad=gradient,
        )
        rule = Adam(0.1, epsilon=1, epsilon_hat=True)
        change, slots = rule.update(tensor(gradient), slots, 0.1, tensor(np.float32(count)))
        ours = ours - numpy(change)
    np.testing.assert_allclose(ours, weight.numpy(), atol=1e-6)
