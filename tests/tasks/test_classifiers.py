import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from ssl_trainers.metrics import classification as scores
from ssl_trainers.tasks import classifiers, logistic

rng = np.random.default_rng(0)
LABELS = np.arange(90) % 3
FEATURES = (rng.normal(size=(90, 6)) + 2 * np.eye(6)[LABELS]).astype("f4")


def test_neighbours_vote_as_in_a_loop():
    (predict,) = classifiers.nearest_neighbours(FEATURES[:60], LABELS[:60], [5])
    for query, found in zip(FEATURES[60:], predict(FEATURES[60:]), strict=True):
        cosines = [query @ f / np.linalg.norm(query) / np.linalg.norm(f) for f in FEATURES[:60]]
        votes = np.zeros(3)
        for row in np.argsort(cosines)[-5:]:
            votes[LABELS[row]] += np.exp(cosines[row] / 0.07)
        np.testing.assert_allclose(found, votes / votes.sum(), atol=1e-4)


@pytest.mark.parametrize("width", [12, 200])
def test_logistic_regression_agrees_with_scikit_learn(width):
    features = (FEATURES @ rng.normal(size=(6, width)) + 0.1 * rng.normal(size=(90, width))).astype(
        "f4"
    )
    variances = features.var(axis=0, dtype=float)
    standardised = (features - features.mean(axis=0)) / np.sqrt(variances + variances.mean() / 9)
    penalties = [1, 1e-1, 1e-2]
    predictors = classifiers.logistic_regression(features, LABELS, penalties)
    for penalty, predict in zip(penalties, predictors, strict=True):
        model = LogisticRegression(C=1 / (90 * penalty), tol=1e-9, max_iter=10**4)
        expected = model.fit(standardised, LABELS).predict_proba(standardised)
        np.testing.assert_allclose(predict(features), expected, atol=1e-2)


def test_the_linear_probe_ignores_scale_and_dead_features():
    def probabilities(features):
        fit = classifiers.logistic_regression
        return classifiers.fit_tuned(fit, classifiers.PENALTIES, features, LABELS, 0).predict(
            features
        )

    plain = probabilities(FEATURES)
    assert (plain.argmax(axis=1) == LABELS).mean() > 0.8
    rescaled = np.concatenate([1e-4 * FEATURES, np.zeros((90, 1), "f4")], axis=1)
    np.testing.assert_allclose(probabilities(rescaled), plain, atol=1e-2)


def test_features_that_are_seldom_active_do_not_drown_the_others():
    random = np.random.default_rng(1)
    rare = np.exp(random.normal(-9, 3, (90, 500))).clip(0, 0.1).astype("f4")
    features = np.concatenate([FEATURES, rare], axis=1)
    (predict,) = classifiers.logistic_regression(features[:15], LABELS[:15], [0.1])
    assert (predict(features[15:]).argmax(axis=1) == LABELS[15:]).mean() > 0.7


def test_tuning_sees_through_memorised_labels():
    noise = rng.normal(size=(90, 200)).astype("f4")
    fitted = classifiers.fit_tuned(classifiers.logistic_regression, [1e-4], noise, LABELS, 0)
    assert (fitted.predict(noise).argmax(axis=1) == LABELS).all()
    assert fitted.validation_score < 0.55


def test_one_label_per_class_needs_no_tuning():
    fit, settings = classifiers.nearest_neighbours, classifiers.NEIGHBOURS
    fitted = classifiers.fit_tuned(fit, settings, FEATURES[:3], LABELS[:3], 0)
    assert fitted.validation_score is None
    assert fitted.predict(FEATURES[:3]).argmax(axis=1).tolist() == [0, 1, 2]


def test_the_gain_interval_covers_the_truth_95_times_in_100():
    difficulty = rng.random((2000, 150))
    ours, theirs = difficulty < 0.6, difficulty + rng.uniform(-0.2, 0.2, difficulty.shape) < 0.5
    first, second = (
        [scores.ClassificationScores.of(np.ones(150, int), 1 * hits) for hits in side]
        for side in (ours, theirs)
    )
    intervals = np.array(
        [a.gain_over(b, "accuracy")[1] for a, b in zip(first, second, strict=True)]
    )
    assert np.mean((intervals[:, 0] < 0.1) & (intervals[:, 1] > 0.1)) == pytest.approx(
        0.95, abs=0.02
    )


def test_scores_per_class():
    labels, predictions = np.array([0, 0, 2, 2]), np.array([0, 1, 2, 2])
    found = scores.classification_scores(scores.ClassificationScores.of(labels, predictions), "abc")
    assert (found["accuracy"], found["per_class_accuracy"]) == (0.75, {"a": 0.5, "c": 1})
    assert found["untested_classes"] == ["b"]


def test_the_probe_takes_blocks_of_rows_on_one_blas_thread_each(monkeypatch):
    def weights():
        return next(classifiers.logistic_regression(FEATURES, LABELS, [1e-2])).weights

    def watched(*arguments, cross_entropy=logistic._cross_entropy):
        # Faiss brings a BLAS of its own, which the probe never calls.
        used = (pool for pool in blas.info() if "faiss" not in pool["filepath"])
        threads.update(pool["num_threads"] for pool in used)
        return cross_entropy(*arguments)

    whole, threads, blas = weights(), set(), ThreadpoolController().select(user_api="blas")
    monkeypatch.setattr(logistic, "_cross_entropy", watched)
    monkeypatch.setattr(logistic, "_ROWS_AT_ONCE", 16)
    monkeypatch.setattr(logistic, "_LEAST_WORK", 1)
    in_blocks = weights()
    assert threads <= {1}
    np.testing.assert_allclose(in_blocks, whole, atol=1e-2)
    monkeypatch.setattr(logistic, "usable_cores", lambda: 5)
    np.testing.assert_array_equal(weights(), in_blocks)


def test_with_many_classes_the_kept_fit_is_the_one_that_was_tuned():
    random, labels = np.random.default_rng(0), np.arange(900) % 300
    features = np.float32(random.normal(size=(300, 32))[labels] + random.normal(size=(900, 32)) / 2)
    *_, tuned = classifiers.logistic_regression(features[:600], labels[:600], classifiers.PENALTIES)
    (kept,) = classifiers.logistic_regression(
        features[:600], labels[:600], classifiers.PENALTIES[-1:]
    )
    np.testing.assert_array_equal(kept.weights, tuned.weights)
    assert (kept(features[600:]).argmax(axis=1) == labels[600:]).mean() > 0.9
