from dataclasses import replace

import numpy as np
from keras import ops

from ssl_trainers.core.method.encoder import Encoder
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.preprocess.views import View
from tests.helpers import in_memory, stripes


def top_row(weights, images):
    return {"row": weights["gain"] * ops.reshape(images[:, 0], (images.shape[0], -1))}


def test_only_unseen_images_are_encoded_and_other_weights_or_views_are_not_mixed_up(
    engine, monkeypatch
):
    pixels = stripes(12, seed=7)[0]
    expected = (pixels / 127.5 - 1).astype(np.float32)
    counts, run = [], BatchedFunction.__call__
    monkeypatch.setattr(
        BatchedFunction, "__call__", lambda *given: counts.append(len(given[2])) or run(*given)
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
