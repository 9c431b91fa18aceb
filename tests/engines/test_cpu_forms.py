"""On a CPU, TensorFlow fuses large operations, and prepares weights once. No result changes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from ssl_trainers import WeightDecay, models
from ssl_trainers.core.optimization.optimizers import LARC, Adam, Muon
from ssl_trainers.core.training.step import _moved
from ssl_trainers.engines.tensorflow_inference import TensorFlowInference
from ssl_trainers.engines.tensorflow_tower import TensorFlowTower
from ssl_trainers.models.layers import gelu
from ssl_trainers.utils.tower import Tower, current_tower


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("rows", "is_fused"), [(8, False), (1024, True)])
def test_a_fused_norm_and_gelu_have_the_usual_values_and_gradients(rows, is_fused):
    norm, x = models.LayerNorm(epsilon=1e-6), tf.constant(draw(rows, 64) + 3)
    norm.build(x.shape)
    norm.set_weights([draw(64, seed=1), draw(64, seed=2)])

    def traced(tower):
        @tf.function(autograph=False)
        def differentiate(x):
            with tower.entered(), tf.GradientTape() as tape:
                tape.watch(x)
                y = gelu(norm(x))
            return y, *tape.gradient(y, [x, *norm.weights], tf.constant(draw(rows, 64, seed=3)))

        return differentiate.get_concrete_function(x)

    on_cpu = traced(TensorFlowTower(1, xla=False))
    calls = [op for op in on_cpu.graph.get_operations() if op.type.endswith("PartitionedCall")]
    assert len(calls) == 4 * is_fused
    for found, expected in zip(on_cpu(x), traced(Tower())(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.std(expected))


@pytest.mark.parametrize("optimizer", [Adam(0.1), Muon(0.1), LARC(0.1, 0.9)])
def test_a_fused_update_is_the_usual_one(optimizer):
    move = partial(_moved, optimizer, WeightDecay(0.01))
    gradient, weight, *slots = (draw(2048, 32, seed=n) for n in range(2 + len(optimizer.slots)))
    values = gradient, 0.5, 3.0, weight, *map(np.square, slots)
    tensors = list(map(tf.constant, values))
    found = TensorFlowTower(1, xla=False).fused(move, *tensors, decays=True)
    np.testing.assert_allclose(found, move(*tensors, decays=True), rtol=1e-4, atol=1e-5)
    assert np.abs(found[0] - weight).max() > 0.01


@pytest.mark.parametrize(("columns", "preparations"), [(4, 10), (1100, 3)])
def test_work_on_large_weights_alone_is_done_once(columns, preparations):
    traces, calls = [], []

    def doubled(values):
        calls.append(values.shape)
        return 2 * values

    def function(weights, inputs):
        traces.append(inputs["x"].shape)
        kernel = current_tower().on_host(doubled, [weights["kernel"]], (1000, columns))
        kernel = ops.reshape(ops.reshape(kernel, (-1,)), kernel.shape)
        y = ops.matmul(inputs["x"], kernel) + weights["bias"]
        return {"y": y, "norm": ops.sum(ops.square(weights["bias"])), "x": inputs["x"]}

    compiled = TensorFlowInference(function, "/CPU:0", xla=False)
    for seed, sizes in enumerate([[3] * 6 + [2], [3] * 3]):
        weights = {"kernel": draw(1000, columns, seed=seed), "bias": draw(columns, seed=seed)}
        batches = [{"x": draw(size, 1000, seed=n)} for n, size in enumerate(sizes)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(compiled(weights), batches))
        for batch, found in zip(batches, results, strict=True):
            expected = batch["x"] @ (2 * weights["kernel"]) + weights["bias"]
            np.testing.assert_allclose(found["y"], expected, atol=1e-3)
            np.testing.assert_allclose(found["norm"], np.sum(weights["bias"] ** 2), rtol=1e-5)
            np.testing.assert_array_equal(found["x"], batch["x"])
    assert (len(traces), len(calls)) == (2, preparations)
