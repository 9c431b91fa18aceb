"""The metrics, losses, folds and linear models of tags, numbers and masks, beside slow versions."""

import numpy as np
import pytest
from keras import ops
from scipy import stats
from sklearn import linear_model
from sklearn import metrics as sk

from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.labels.folds import iterative_folds, quantile_folds
from ssl_trainers.datasets.sampling.draws import positions_of_few
from ssl_trainers.metrics.regression import regression_metrics
from ssl_trainers.metrics.scores import BootstrapScores
from ssl_trainers.metrics.segmentation import confusion_of, mask_metrics
from ssl_trainers.metrics.tags import best_thresholds, tag_metrics
from ssl_trainers.models.heads.masks import PixelHead
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.tasks.classifiers import standardiser
from ssl_trainers.tasks.masks import pixels
from ssl_trainers.tasks.masks.task import Masks
from ssl_trainers.tasks.numbers import Numbers
from ssl_trainers.tasks.regressors import logistic_regressions, ridge_regressions
from ssl_trainers.tasks.tags import Tags
from ssl_trainers.trainers.shared import AugmentedConfig


def with_gaps(values, random):
    return np.where(random.random(values.shape) < 0.2, np.nan, values).astype(np.float32)


def known_columns(targets, *others):
    return [[x[~np.isnan(y), n] for x in (targets, *others)] for n, y in enumerate(targets.T)]


def described(**info):
    return DataInfo(1, 8, 8, 3, target_info=info)


@pytest.mark.parametrize("seed", range(5))
def test_tags_score_as_in_scikit_learn_with_ties_and_gaps(seed):
    random = np.random.default_rng(seed)
    targets = with_gaps(random.random((60, 4)) < [0.5, 0.3, 0.2, 0], random)
    scores = (np.nan_to_num(targets) / 4 + random.random((60, 4))).round(1)
    columns = known_columns(targets, scores, scores > 0.6)
    tested, (truth, _, decided) = columns[:3], map(np.concatenate, zip(*columns, strict=True))
    assert tag_metrics(targets, scores, scores > 0.6) == pytest.approx(
        {
            "mAP": np.mean([sk.average_precision_score(y, s) for y, s, _ in tested]),
            "auroc": np.mean([sk.roc_auc_score(y, s) for y, s, _ in tested]),
            "macro_f1": np.mean([sk.f1_score(y, d) for y, _, d in tested]),
            "micro_f1": sk.f1_score(truth, decided),
        }
    )


def test_each_tag_gets_the_threshold_that_separates_it():
    targets = (np.arange(400)[:, None] % [2, 3] == 0).astype(float)
    thresholds = best_thresholds(targets, targets * 0.1 + [0.12, 0.72])
    assert (np.abs(thresholds - [0.17, 0.77]) < 0.05).all()


def test_numbers_score_as_in_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=(50, 2)) * [1, 100.0]
    targets, found = with_gaps(truth, random), truth + random.normal(size=truth.shape) * [1, 50]
    functions = {
        "r2": sk.r2_score,
        "mae": sk.mean_absolute_error,
        "rmse": sk.root_mean_squared_error,
        "spearman": lambda y, x: stats.spearmanr(y, x).statistic,
    }
    columns = known_columns(targets, found)
    wanted = {name: np.mean([f(*pair) for pair in columns]) for name, f in functions.items()}
    assert regression_metrics(targets, found) == pytest.approx(wanted)


def test_masks_score_as_in_scikit_learn_without_ignored_pixels():
    truth, found = np.random.default_rng(0).integers(4, size=(2, 600, 9), dtype=np.uint8)
    truth[truth == 3], found[::2] = 255, 1
    pair = truth[truth != 255], found[truth != 255]
    assert mask_metrics(confusion_of(truth, found, 6)) == pytest.approx(
        {
            "mIoU": sk.jaccard_score(*pair, average="macro"),
            "mean_dice": sk.f1_score(*pair, average="macro"),
            "pixel_accuracy": sk.accuracy_score(*pair),
        }
    )


def test_an_interval_of_ten_images_holds_the_truth_and_keeps_to_its_limits():
    def interval(values):
        units, given = np.arange(10), {"limits": {"m": (0, 0.8)}}
        metrics = lambda _, x: {"m": x.mean()}  # noqa: E731
        return BootstrapScores(values, values, units, 0 * units, metrics=metrics, **given).interval(
            "m"
        )

    ends = np.array([interval(one) for one in np.random.default_rng(0).normal(0.5, 0.3, (60, 10))])
    assert np.mean((ends[:, 0] <= 0.5) & (ends[:, 1] >= 0.5)) >= 0.9
    assert ends.max() == 0.8


def test_the_losses_leave_out_what_is_unknown():
    random = np.random.default_rng(0)
    outputs = random.normal(size=(9, 2)).astype(np.float32)
    tags, numbers = with_gaps(random.random((9, 2)) < 0.5, random), with_gaps(outputs[::-1], random)
    p = 1 / (1 + np.exp(-outputs))
    entropy = np.nansum(-tags * np.log(p) - (1 - tags) * np.log(1 - p)) / 18
    assert float(Tags().loss(ops.array(outputs), ops.array(tags), described())) == pytest.approx(
        entropy
    )
    data, squares = (
        described(means=[1, 2], deviations=[3, 4]),
        (outputs - (numbers - [1, 2]) / [3, 4]) ** 2,
    )
    found = Numbers().loss(ops.array(outputs), ops.array(numbers), data)
    assert float(found) == pytest.approx(np.nansum(squares) / 18, rel=1e-5)

    logits, masks = outputs.reshape(1, 3, 3, 2), np.array([0, 1, 255] * 3).reshape(1, 3, 3)
    terms = (
        [0.5, 2][y] * (np.logaddexp(*z) - z[y])
        for z, y in zip(outputs, masks.flat, strict=True)
        if y < 2
    )
    found = Masks().loss(ops.array(logits), ops.array(masks), described(class_weights=[0.5, 2]))
    assert float(found) == pytest.approx(sum(terms) / 9, rel=1e-5)


def test_masks_move_with_their_images_and_gain_no_value():
    masks = np.random.default_rng(0).choice([0, 7, 255], (6, 4, 4, 1)).repeat(8, 1).repeat(8, 2)
    config = AugmentedConfig(min_crop_area=0.3, colour_jitter=False, preset="no-up")
    keys = ops.array(np.arange(6, dtype=np.uint32))
    images = np.array(config.augment(ops.array(np.float32(masks == 7)), Random(keys)))
    moved = np.array(config.move(ops.array(np.float32(masks)), Random(keys)))
    assert set(moved.flat) == {0, 7, 255}
    assert np.mean((images > 0.5) == (moved == 7)) > 0.99 > np.mean(moved == masks) + 0.3


@pytest.mark.parametrize("count", [15, 80])
def test_the_linear_models_agree_with_scikit_learn(count):
    random = np.random.default_rng(0)
    x = (random.normal(size=(count, 30)) * random.uniform(1, 5, 30) + 3).astype(np.float32)
    values = with_gaps(x[:, :2] - 3 + random.normal(size=(count, 2)), random)
    tags = np.where(np.isnan(values), np.nan, values > 0)
    shift, gain = standardiser(x)
    z = (x - shift) * gain
    ridge, logistic = (
        next(ridge_regressions(x, values, [0.1])),
        next(logistic_regressions(x, tags, [0.1])),
    )
    for n, known in enumerate(~np.isnan(values.T)):
        theirs = linear_model.Ridge(0.1 * count).fit(z[known], values[known, n])
        np.testing.assert_allclose(ridge(x)[:, n], theirs.predict(z), atol=1e-3)
        theirs = linear_model.LogisticRegression(C=10 / count, tol=1e-8).fit(
            z[known], tags[known, n]
        )
        np.testing.assert_allclose(logistic(x)[:, n], theirs.predict_proba(z)[:, 1], atol=0.01)


def test_tags_are_calibrated_on_held_out_estimates():
    random = np.random.default_rng(0)
    logits = random.normal([0, -3], 2, (2000, 2))
    targets = with_gaps(random.logistic(logits) > 0, random)
    scaling, _ = Tags().calibrated(0.5 + logits * [0.1, 0.08], targets)
    assert np.abs(scaling(0.5 + logits * [0.1, 0.08]) - 1 / (1 + np.exp(-logits))).mean() < 0.03


def test_only_a_shared_extreme_limits_the_estimates():
    counts = np.float32([0, 0, 0, 0, 1, 2, 3, 5])[:, None]
    _, learned = Numbers().calibrated(counts, counts)
    assert Numbers().decode(np.array([[-1.0], [9]]), described(**learned)).tolist() == [[0], [9]]


@pytest.mark.parametrize("seed", range(3))
def test_folds_share_out_rare_tags_and_quantiles_and_keep_groups_whole(seed):
    random = np.random.default_rng(seed)
    tags, values, groups = (
        random.random((100, 4)) < 0.4,
        random.exponential(size=100),
        np.arange(100) // 4,
    )
    tags[:, 3] = np.arange(100) < 5
    for _, held_out in iterative_folds(tags, 5, seed):
        assert tags[held_out, 3].sum() == 1
        assert abs(len(held_out) - 20) <= 3
    for _, held_out in quantile_folds(values, 5, seed):
        assert sorted(values.argsort().argsort()[held_out] // 5) == list(range(20))
    for folds in (iterative_folds(tags, 5, seed, groups), quantile_folds(values, 5, seed, groups)):
        assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(100))
        assert all(set(groups[train]).isdisjoint(groups[held_out]) for train, held_out in folds)


def test_a_few_labels_show_every_class_and_are_part_of_a_larger_draw():
    labels = np.repeat([0, 1, 2], [90, 9, 1])
    few, more = (positions_of_few(labels, count, seed=0) for count in (3, 30))
    assert labels[few].tolist() == [0, 1, 2]
    assert np.bincount(labels[more]).tolist() == [26, 3, 1]
    assert set(few) < set(more)


@pytest.mark.parametrize("seen", [(0, 2), (0, 1, 3)])
def test_a_pixel_head_gives_what_was_learned_from_its_sampled_pixels(seen):
    random = np.random.default_rng(0)
    maps = [random.normal(size=shape).astype(np.float32) for shape in ((3, 4, 5), (12, 8, 2))]
    resized = [np.array(smooth_resize(x[None], (12, 8)))[0] for x in maps]
    joined = np.concatenate(resized, axis=-1)
    mask = np.array(seen, np.uint8)[joined[..., -len(seen) :].argmax(axis=-1)]
    mask[0] = 255
    sample = pixels.sample_pixels(maps, mask, np.ones(4), 600, random)
    assert set(sample.classes) == set(seen)
    linear, hidden = pixels.linear_head(sample, 4), pixels.hidden_head(sample, 4, [5, 2], 16, 600)
    variables = pixels.sum_of_heads(hidden, linear, 0.5)
    head = PixelHead([5, 2], len(variables["bias"]), 4, (12, 8))
    head.set_weights([variables[weight.name] for weight in head.weights])
    found = np.array(head([x[None] for x in maps]))[0]
    units = np.maximum(joined @ hidden["kernel"] + hidden["bias"], 0)
    wanted = units @ hidden["output_kernel"] + hidden["output_bias"]
    wanted += (joined @ linear["kernel"] + linear["bias"]) / 2
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)
    assert np.mean(found.argmax(axis=-1)[1:] == mask[1:]) > 0.95
