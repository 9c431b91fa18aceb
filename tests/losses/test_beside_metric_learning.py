"""The same numbers from `pytorch-metric-learning`, which runs in a process of its own.

Install it, or set METRIC_LEARNING_PYTHON to the interpreter of an environment that has it.
"""

import numpy as np
import pytest

from tests.helpers import output_of, python_with
from tests.losses.test_metric import IDS, X, loss_of

PYTHON, pytestmark = python_with("pytorch_metric_learning", "METRIC_LEARNING_PYTHON")
PAIRED = np.repeat(np.arange(8), 2)

THEIRS = """
import json, sys, torch
from pytorch_metric_learning import distances, losses, miners, reducers

x, ids, paired = map(torch.tensor, json.load(sys.stdin))
metrics = {
    "euclidean": distances.LpDistance(normalize_embeddings=False),
    "sqeuclidean": distances.LpDistance(normalize_embeddings=False, power=2),
    "cityblock": distances.LpDistance(normalize_embeddings=False, p=1),
    "cosine": distances.CosineSimilarity(),
}
mean, found = reducers.MeanReducer(), {}
for name, d in metrics.items():
    hinge = losses.TripletMarginLoss(0.3, distance=d, reducer=mean)
    soft = losses.TripletMarginLoss(0, smooth_loss=True, distance=d, reducer=mean)
    hardest = miners.BatchHardMiner(distance=d)(x, ids)
    found[f"batch_all 0.3 {name}"], found[f"batch_all soft {name}"] = hinge(x, ids), soft(x, ids)
    found[f"batch_hard 0.3 {name}"] = hinge(x, ids, hardest)
    found[f"batch_hard soft {name}"] = soft(x, ids, hardest)
found["active"] = losses.TripletMarginLoss(0.3, distance=metrics["euclidean"])(x, ids)
found["lifted"] = losses.LiftedStructureLoss(1, 0, distance=metrics["euclidean"])(x, ids)
dot = distances.DotProductSimilarity(normalize_embeddings=False)
found["npairs"] = losses.NPairsLoss(distance=dot)(x, paired)
pairs = tuple(map(torch.tensor, ([0, 6, 8, 14], [1, 7, 9, 15], [4, 2, 12, 10], [3, 5, 11, 13])))
unreduced = {"distance": metrics["euclidean"], "reducer": reducers.DoNothingReducer()}
terms = losses.ContrastiveLoss(0, 2, **unreduced)(x, ids, pairs)
terms = torch.cat([terms[kind]["losses"] for kind in ("pos_loss", "neg_loss")])
found["contrastive"] = terms.square().mean()
print(json.dumps({name: value.item() for name, value in found.items()}))
"""


@pytest.fixture(scope="module")
def theirs():
    return output_of(PYTHON, THEIRS, [array.tolist() for array in (X, IDS, PAIRED)])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("margin", [0.3, "soft"])
@pytest.mark.parametrize("loss", ["batch_all", "batch_hard"])
def test_triplets(theirs, loss, margin, metric):
    ours = loss_of(X, IDS, loss=loss, margin=margin, metric=metric)
    assert ours == pytest.approx(theirs[f"{loss} {margin} {metric}"], rel=1e-5)


def test_the_other_losses(theirs):
    length_penalty = 1e-3 * np.sum(X**2, axis=1).mean()  # which they leave to a regulariser
    ours = {
        "active": loss_of(X, IDS, loss="batch_all", margin=0.3, only_active=True),
        "lifted": loss_of(X, IDS, loss="lifted_loss"),
        "npairs": loss_of(X, PAIRED, loss="npairs_loss") - length_penalty,
        "contrastive": loss_of(X, IDS, loss="contrastive_loss", margin=2),  # theirs, squared
    }
    assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=1e-5)
