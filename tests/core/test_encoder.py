from dataclasses import replace

import numpy as np
import pytest
from keras import ops

from ssl_trainers.core.method.encoder import Encoder
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.engines.base import Hardware
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.engines.startup import start_engine
from ssl_trainers.preprocess.views import View
from tests.helpers import in_memory, stripes


def top_row(weights, images):
    return {"row": weights["gain"] * ops.reshape(images[:, 0], (images.shape[0], -1))}


def test_only_unseen_images_are_encoded_and_other_weights_or_views_are_not_mixed_up(
    engine, monkeypatch
):
    pixels = stripes(12, seed=7)[0]
    expected = (pixels / 127.5 - 1).astype(np.float32)
    counts, work = [], BatchedFunction._work
    monkeypatch.setattr(
        BatchedFunction, "_work", lambda *given: counts.append(len(given[2])) or work(*given)
    )
    encoder = Encoder(top_row, {"gain": np.float32([2])}, 256, cache_key="top row")
    encoder(engine, in_memory(pixels[:8]))
    found = encoder(engine, in_memory(pixels[::-1]))["row"]
    np.testing.assert_allclose(found, 2 * expected[::-1, 0].reshape(12, -1), atol=1e-6)
    assert counts == [8, 4]

    tripled = replace(encoder, weights={"gain": np.float32([3])})(engine, in_memory(pixels))
    np.testing.assert_allclose(tripled["row"], 3 * expected[:, 0].reshape(12, -1), atol=1e-6)
    lower = encoder(engine, in_memory(pixels), View(5, 0, 8, pixels.shape[2]))["row"]
    np.testing.assert_allclose(lower, 2 * expected[:, 5].reshape(12, -1), atol=1e-6)


@pytest.mark.parametrize("cache_key", [None, "dealt out"])
def test_all_towers_take_batches_and_give_the_rows_of_one(engine, monkeypatch, cache_key):
    images = in_memory(stripes(270, seed=8)[0])
    encoder = Encoder(top_row, {"gain": np.float32([2])}, 256, batch_size=50)
    expected = encoder(engine, images)["row"]
    shared = start_engine(engine.name, Hardware((), towers=3, shares_inference=True), Cluster())
    used, inference = set(), shared.inference

    def watched(function, tower):
        return lambda weights: used.add(tower) or inference(function, tower)(weights)

    monkeypatch.setattr(shared, "inference", watched)
    found = replace(encoder, cache_key=cache_key)(shared, images)["row"]
    np.testing.assert_array_equal(found, expected)
    assert used == {0, 1, 2}
