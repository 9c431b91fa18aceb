import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from ssl_trainers import UserError
from ssl_trainers.metrics import ranking
from ssl_trainers.metrics.excluders import excluder
from ssl_trainers.metrics.ranking import cluster_agreement, leave_one_out, rank_gallery


def on_a_line(identities, excluded=None):
    """A query of identity 0 at the origin, and a gallery at 1, 2, 3 and so on."""
    gallery = np.arange(1, len(identities) + 1, dtype=np.float32)[:, None]
    return rank_gallery(
        np.zeros((1, 1)), np.zeros(1), gallery, np.array(identities), "euclidean", excluded
    )


def test_hits_at_ranks_one_and_three():
    scores = on_a_line([0, 1, 0, 1]).scores()
    assert (scores["mAP"], scores["market_mAP"]) == pytest.approx((0.8333, 0.7917), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "pattern"), [("market1501", "a/{}_c{}s1_01_00.jpg"), ("duke", "{}_C{}_f01.JPG")]
)
def test_junk_and_the_own_camera_change_nothing(name, pattern):
    views = [("0000", 1), ("0000", 2), ("-1", 3), ("0001", 1), ("0000", 1), ("0000", 3)]
    excluded = excluder(name, [pattern.format("0000", 1)], [pattern.format(*v) for v in views])
    found = on_a_line([0, 0, 5, 1, 0, 0], excluded)
    assert found.scores()["mAP"] == on_a_line([0, 1, 0]).scores()["mAP"]
    assert found.nearest.tolist() == [[1, 3, 5, -1, -1, -1]]
    with pytest.raises(UserError, match=r"cat\.jpg is not one"):
        excluder(name, ["cat.jpg"], [])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_scores_agree_with_scikit_learn_and_a_plain_sort(metric, monkeypatch):
    monkeypatch.setattr(ranking, "_DISTANCES_AT_ONCE", 500)
    random = np.random.default_rng(0)
    queries, gallery = (random.normal(size=(n, 4)).astype(np.float32) for n in (23, 120))
    query_ids, gallery_ids = random.integers(0, 9, 23), random.integers(0, 7, 120)
    found = rank_gallery(queries, query_ids, gallery, gallery_ids, metric)
    d, is_hit = cdist(queries, gallery, metric), query_ids[:, None] == gallery_ids
    matched = is_hit.any(axis=1)
    assert 0 < matched.sum() < 23
    expected = [
        average_precision_score(h, -row) for h, row in zip(is_hit[matched], d[matched], strict=True)
    ]
    np.testing.assert_allclose(found.ap[matched], expected)
    assert np.isnan(found.ap[~matched]).all()
    order = np.argsort(d, axis=1)
    np.testing.assert_array_equal(found.nearest, order[:, :10])
    np.testing.assert_allclose(found.distances, np.sort(d, axis=1)[:, :10], rtol=1e-5, atol=1e-7)
    in_order = np.take_along_axis(is_hit, order, axis=1)[matched]
    np.testing.assert_allclose(found.scores()["CMC"], (in_order.cumsum(1) > 0).mean(0)[:100])


def test_identical_embeddings_keep_the_gallerys_order():
    found = leave_one_out(np.ones((4, 3), np.float32), np.array([0, 1, 0, -1]), "euclidean")
    assert found.nearest[:, :3].tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert found.first_hit.tolist() == [1, -1, 0, -1]
    assert found.scores()["recall_at"] == {"1": 0.5, "2": 1, "4": 1, "8": 1, "16": 1}


def test_clusters():
    identities = np.arange(60) % 3
    vectors = np.eye(3)[identities] + np.random.default_rng(0).normal(0, 0.05, (60, 3))
    assert cluster_agreement(vectors, identities, "euclidean") == pytest.approx(1)
    assert cluster_agreement(vectors, np.arange(60) // 20, "cosine") < 0.1
    assert cluster_agreement(0 * vectors, identities, "euclidean") == 0
