import numpy as np
import pytest
from scipy import linalg, special

from ssl_trainers.evaluators.generation.sampler import interpolate
from ssl_trainers.metrics import generation as quality

rng = np.random.default_rng(0)


def statistics(features, logits=None, batch=300):
    columns = {"features": features} | ({} if logits is None else {"logits": logits})
    starts = range(0, len(features), batch)
    batches = ({name: v[start : start + batch] for name, v in columns.items()} for start in starts)
    return quality.summarise(batches, len(features))


def fid(first, second):
    return quality.frechet_distance(statistics(first), statistics(second))


def test_streamed_moments_are_those_of_the_whole_and_the_kept_rows_span_it(monkeypatch):
    monkeypatch.setattr(quality, "MOST_KEPT", 500)
    features = 1e4 + rng.normal(size=(2501, 5)) @ rng.normal(size=(5, 5))
    features[:, 0] = np.arange(2501)
    found = statistics(features)
    np.testing.assert_allclose(found.mean, features.mean(axis=0))
    np.testing.assert_allclose(found.covariance, np.cov(features.T), rtol=1e-9)
    assert len(set(found.kept[:, 0])) == 500
    assert found.kept[:100, 0].mean() == pytest.approx(1250, abs=250)
    assert not len(found.inception_scores)


def test_fid():
    a, b = (rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)) for _ in range(2))
    first, second = np.cov(a.T), np.cov(b.T)
    spread = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert fid(a, b) == pytest.approx(np.sum((a.mean(0) - b.mean(0)) ** 2) + spread)
    assert fid(a, a) == pytest.approx(0, abs=1e-6)
    assert fid(a, a + np.arange(6)) == pytest.approx(55)
    assert fid(a[:3], a[:3]) == pytest.approx(0, abs=1e-4)  # a singular covariance
    white = np.linalg.qr(a - a.mean(axis=0))[0] * np.sqrt(399)
    assert fid(white * 2, white * np.arange(6)) == pytest.approx(4 + 1 + 0 + 1 + 4 + 9)


def test_kid_against_loops_and_without_bias():
    a, b = rng.normal(size=(7, 4)), rng.normal(1, 1, (5, 4))

    def mean_kernel(rows, columns):
        pairs = [(x, y) for x in rows for y in columns if (x != y).any()]
        return np.mean([(x @ y / 4 + 1) ** 3 for x, y in pairs])

    expected = mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)
    assert quality.squared_mmd(a, b) == pytest.approx(expected)
    values = [quality.squared_mmd(*rng.normal(size=(2, 10, 4))) for _ in range(2000)]
    assert min(values) < 0
    assert abs(np.mean(values)) < 3 * np.std(values) / np.sqrt(2000)
    many, shifted = rng.normal(size=(200, 4)), rng.normal(1, 1, (200, 4))
    mean, deviation = quality.kernel_distance(many, shifted)
    assert mean == pytest.approx(quality.squared_mmd(many, shifted), rel=0.05)
    assert 0 < deviation < mean


def test_inception_score():
    def scores(logits):
        return statistics(np.zeros((len(logits), 1)), logits).inception_scores

    assert scores(np.tile(rng.normal(size=7), (50, 1))) == pytest.approx([1])
    assert scores(1000 * np.eye(7).repeat(4, axis=0)) == pytest.approx([7])
    p = special.softmax(logits := rng.normal(0, 2, (90, 7)), axis=1)
    assert scores(logits) == pytest.approx([np.exp(np.sum(p * np.log(p / p.mean(0))) / 90)])
    sorted_by_class = 1000 * np.eye(10).repeat(1000, axis=0)
    assert scores(sorted_by_class) == pytest.approx([10] * 10, rel=0.02)


def test_precision_and_recall():
    real, fake = rng.normal(size=(40, 3)), rng.normal(0.5, 0.7, (40, 3))

    def covered(points, by):
        radii = [sorted(np.linalg.norm(by - centre, axis=1))[3] for centre in by]
        return np.mean([(np.linalg.norm(by - point, axis=1) <= radii).any() for point in points])

    assert quality.precision_and_recall(real, fake) == (covered(fake, real), covered(real, fake))
    two_modes = rng.normal(size=(600, 2)) + 50 * (np.arange(600) % 2)[:, None]
    precision, recall = quality.precision_and_recall(two_modes, rng.normal(size=(600, 2)))
    assert precision > 0.9
    assert 0.4 < recall <= 0.5


def test_an_interpolation_keeps_its_ends_and_its_length():
    starts, ends = (
        v / np.linalg.norm(v, axis=1, keepdims=True) for v in rng.normal(size=(2, 3, 50))
    )
    arcs = interpolate(starts, ends, 7)
    np.testing.assert_allclose(arcs[:, [0, -1]], np.stack([starts, ends], axis=1), atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(arcs, axis=2), 1, rtol=1e-5)
