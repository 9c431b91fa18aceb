import numpy as np
import pytest

from ssl_trainers import UserError
from ssl_trainers.evaluation.compare.ranking import Score, ranking, remarks
from ssl_trainers.evaluators.probes.splits import LabelledSets, Split, SplitSettings
from ssl_trainers.trainers.supervised.supervised import SupervisedConfig
from tests.helpers import in_memory


def labelled(count, classes=3):
    pixels = np.zeros((count, 8, 8, 1), np.uint8)
    return in_memory(pixels, np.arange(count) % classes)


def splits_of(images, **settings):
    return LabelledSets.of(images, None, None, SplitSettings(**settings)).splits(enough=2000)


def test_folds_test_each_label_once_and_supervised_never_trains_on_its_test():
    images = labelled(40)
    splits = splits_of(images, labels_per_class=4, seed=3)
    assert sorted(row for split in splits for row in split.test.rows) == list(range(40))
    for known, tested, _, fold in splits:
        config = SupervisedConfig(labels_per_class=4, held_out_fold=fold, seed=3)
        assert config.chosen_from(images).rows.tolist() == known.rows.tolist()
        assert len(known) == 12
        assert not set(known.rows) & set(tested.rows)


def test_many_labels_need_one_fold_and_single_ones_are_refused():
    assert len(splits_of(labelled(12_000))) == 1
    with pytest.raises(UserError, match="one example of each class"):
        splits_of(labelled(3))


def test_the_ranking_tells_real_differences_from_noise():
    def right(count, first=0):
        return Score(1.0, [[(n + (not first <= n < first + count)) % 3 for n in range(1000)]])

    scores = {
        "idle": right(405, first=100),
        "best": right(700),
        "close": right(690, first=100),
        "harmful": right(300),
        "random": right(400),
        "supervised": right(900),
    }
    baselines = dict.fromkeys(["idle", "best", "close", "harmful"], "random")
    entries, winner = ranking(
        scores,
        [Split(labelled(9), labelled(1000))],
        baselines,
        {name: {} for name in scores},
        SplitSettings(),
    )
    assert winner == "best"
    assert [(entry["method"], entry["accuracy"], remarks(entry)) for entry in entries] == [
        ("supervised", 0.9, "reference"),
        ("best", 0.7, ""),
        ("close", 0.69, "within noise of best"),
        ("idle", 0.405, "within noise of its random start"),
        ("random", 0.4, "reference"),
        ("harmful", 0.3, "worse than its random start"),
    ]


def test_the_curves_intervals_widen_where_the_draws_of_labels_disagree():
    def curve(*point):
        score = Score(1.0, [right(700)], [[(1, 0.5, *point)]])
        splits = [Split(labelled(9), labelled(1000))]
        (entry,), _ = ranking({"a": score}, splits, {}, {"a": {}}, SplitSettings())
        assert entry["accuracy_by_labels_per_class"] == [[1, 0.5], [3, 0.7]]
        return [high - low for _, low, high in entry["intervals_by_labels_per_class"][:-1]]

    def right(count):
        return [(n + (n >= count)) % 3 for n in range(1000)]

    binomial = 2 * 1.96 * (0.25 / 1000) ** 0.5
    assert curve([right(500)] * 3) == pytest.approx([binomial], rel=0.03)
    assert curve([right(450), right(500), right(550)])[0] > 3 * binomial
    assert curve() == []  # An earlier release stored no predictions.
