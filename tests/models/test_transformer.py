import numpy as np
from scipy.special import softmax

from ssl_trainers import models
from ssl_trainers.models.backbones.transformer import usual_patch
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.transformer_layers import TransformerBlock, positions
from tests.helpers import numpy, tensor


def draw(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_a_block_is_the_papers_equations():
    block, x = TransformerBlock(8, 4, 2, is_last=False), draw(2, 3, 2, 8)
    found = numpy(block(tensor(x)))
    qkv, merge, expand, contract = (
        numpy(layer.kernel) for layer in (block.qkv, block.merge, block.expand, block.contract)
    )

    def norm(rows):
        return (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-6)

    for tokens, outputs in zip(x.reshape(2, 6, 8), found.reshape(2, 6, 8), strict=True):
        q, k, v = np.split(norm(tokens) @ qkv, 3, axis=1)
        heads = [softmax(q[:, h] @ k[:, h].T / 2, axis=1) @ v[:, h] for h in np.s_[:4, 4:]]
        attended = tokens + np.hstack(heads) @ merge
        expected = attended + np.maximum(norm(attended) @ expand, 0) @ contract
        np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_a_transformer_takes_any_size_and_its_layers_are_maps():
    architecture = Architecture("vit4", width=0.25, vit_patch=4)
    backbone = models.backbone(architecture, channels=1)
    for size, grid in (((16, 16), (4, 4)), ((10, 24), (3, 6))):
        maps = backbone(tensor(draw(2, *size, 1)))
        assert {name: maps[name].shape for name in architecture.layers} == dict.fromkeys(
            architecture.layers, (2, *grid, 32)
        )
        assert maps["features"].shape == (2, 32)


def test_vit12_has_the_weights_of_vit_tiny():
    backbone = models.backbone(Architecture("vit12", vit_patch=16), channels=3)
    class_token, learned_positions, qkv_biases = 192, 197 * 192, 12 * 3 * 192
    assert backbone.count_params() == 5_524_416 - class_token - learned_positions - qkv_biases


def test_positions_differ_and_mean_the_same_on_every_grid():
    assert len(np.unique(positions(8, 8, 16).reshape(64, -1).round(3), axis=0)) == 64
    np.testing.assert_allclose(positions(9, 9, 16)[1::3, 1::3], positions(3, 3, 16), atol=1e-6)


def test_the_usual_patch():
    assert [usual_patch(side) for side in (8, 28, 32, 64, 96, 224)] == [2, 4, 4, 8, 16, 16]
