"""What --vary accepts, what the search proposes, and how effects are averaged."""

import math

import numpy as np
import pytest

from ssl_trainers import UserError
from ssl_trainers.evaluation.sweep.effects import effect_of
from ssl_trainers.evaluation.sweep.search import FAILED, propose
from ssl_trainers.evaluation.sweep.space import Space, folder_name
from ssl_trainers.metrics.classification import ClassificationScores
from ssl_trainers.metrics.intervals import mean_of, over_seeds
from ssl_trainers.trainers.joint_embedding.simclr import SimCLRConfig


def space(*vary):
    return Space.parse(vary[0] if isinstance(vary[0], dict) else vary, SimCLRConfig)


@pytest.mark.parametrize(
    ("vary", "values"),
    [
        ("learning-rate=1e-3, 0.003", [0.001, 0.003]),
        ("--mirror=yes,false", [True, False]),
        ("projector=[128,128],[256, 64],32", [[128, 128], [256, 64], [32]]),
        ("projector=128 128,256", [[128, 128], [256]]),
        ("decay_filter=none,[*/kernel,*/bias],[]", [None, ["*/kernel", "*/bias"], []]),
        ("init=null,../a,'b,c',tom's", [None, "../a", "b,c", "tom's"]),
        ("model-args={depth: 2, heads: 1},{depth: 4}", [{"depth": 2, "heads": 1}, {"depth": 4}]),
        ("options/a_b/c=1,x,[1,2],'3'", [1, "x", [1, 2], "3"]),
        ({"projector": [(8, 8), 16]}, [[8, 8], [16]]),
        ({"temperature": np.array([0.5, 1])}, [0.5, 1.0]),
        ({"views": 2}, [2]),
    ],
)
def test_values_are_read_by_the_settings_type(vary, values):
    assert space(vary).settings[0].values == values


@pytest.mark.parametrize(
    ("vary", "complaint"),
    [
        (["temprature=1,2"], "no such setting. Did you mean temperature"),
        (["temperature=0.1,-1"], "In --vary temperature: .* above 0, not '-1'"),
        (["optimizer=adam,lion"], "takes one of adam"),
        (["temperature"], "NAME=A,B,C"),
        (["temperature=0.1,"], "A value is missing"),
        (["temperature=0.1,1e-1"], "0.1 is given twice"),
        (["projector=128,128"], r"Put each list in \[brackets\]"),
        (["projector=[128,128"], "do not pair up"),
        (["views=2,4", "views=8"], "names views twice"),
        (["seed=0,1"], "Give --repeats"),
        (["labels-per-class=1,5"], "scored alike"),
        (["towers=1,2"], "how a run executes"),
        (["views/a=1,2"], "has no entries"),
        (["temperature=1..0.1"], "from low to high"),
        (["views=2..4.5"], "a whole number"),
        (["model=1..2"], "Only a number"),
        (["temperature=0.1..1"], "Give --trials"),
        ([f"options/{name}=1,2,3,4" for name in "abcdefghijklmnopqrst"], "past the limit of 1,000"),
    ],
)
def test_mistakes_name_their_remedy(vary, complaint):
    with pytest.raises(UserError, match=complaint):
        space(*vary).require_grid()


def test_folders_are_readable_safe_and_distinct():
    assert folder_name({"views": 2, "learning_rate": 1e-3}) == "learning-rate=0.001,views=2"
    assert folder_name({"image_size": [32]}) == "image-size=32"
    values = ["a/b", "a_b", "A/b", "../a/b", "x" * 300, "x" * 301, "é", "è"]
    names = {folder_name({"init": value}) for value in values}
    assert len(names) == len(values)
    assert all("/" not in name and name == name.lower() and len(name) < 120 for name in names)


def searched(within, merit, count, seed=0):
    earlier = []
    while len(earlier) < count and (trial := propose(within, earlier, seed)):
        earlier.append((trial, merit(trial)))
    return [trial for trial, _ in earlier]


def test_a_search_closes_in_on_the_best_and_leaves_where_runs_diverge():
    def merit(trial):
        rate = trial["learning_rate"]
        return FAILED if rate > 0.01 else -abs(math.log10(rate) + 4)

    within = space("learning-rate=1e-6..1")
    rates = [trial["learning_rate"] for trial in searched(within, merit, 25)]
    # By chance, the median would lie 1.5 decades from the best, and five would diverge.
    assert np.median(np.abs(np.log10(rates[10:]) + 4)) < 1
    assert sum(rate > 0.01 for rate in rates[10:]) <= 2
    assert all(rate == float(f"{rate:.3g}") for rate in rates)
    assert [one["learning_rate"] for one in searched(within, merit, 7)] == rates[:7]


def test_a_search_repeats_no_trial_even_while_they_are_under_way():
    trials = searched(space("views=2..4", "projector=[8,8],16"), lambda _: None, 7)
    assert sorted((one["views"], one["projector"]) for one in trials) == [
        (views, projector) for views in (2, 3, 4) for projector in ([8, 8], [16])
    ]


def test_a_value_gains_nothing_by_failing_beside_a_poor_one():
    grid = space("views=2,4", "temperature=0.1,0.5")
    by_seed = {(2, 0.1): [1, 3], (2, 0.5): [11, 13], (4, 0.5): [10.5, 11.5]}
    estimates = {
        folder_name({"views": views, "temperature": temperature}): over_seeds(figures)
        for (views, temperature), figures in by_seed.items()
    }
    two, four = effect_of(grid.settings[0], grid.grid(), estimates, "rank", True)["values"]
    assert (two["rank"], four["rank"], four["failed"]) == (12, 11, 1)
    # The differences by seed are -0.5 and -1.5, and Student's t for two is 12.706.
    assert four["against_first"]["interval"] == pytest.approx([-7.353, 5.353], abs=1e-3)


@pytest.mark.parametrize(
    ("vary", "counts"),
    [
        ("views=2..8", {"2 to 3": 2, "4 to 5": 2, "6 to 8": 3}),
        ("views=2..3", {"2": 1, "3": 1}),
        ("batch-size=1..8", {"1 to 3": 3, "4 to 5": 2, "6 to 8": 3}),
    ],
)
def test_a_range_is_divided_into_parts_that_do_not_overlap(vary, counts):
    (varied,) = space(vary).settings
    trials = [{varied.name: n} for n in range(varied.values[0], varied.values[1] + 1)]
    estimates = {folder_name(trial): over_seeds([1, 2]) for trial in trials}
    rows = effect_of(varied, trials, estimates, "rank", False)["values"]
    assert {row["label"]: row["trials"] for row in rows} == counts


def test_a_mean_over_trials_counts_each_test_image_once():
    labels = np.arange(300) % 3
    wrong = np.random.default_rng(0).random(300) < 0.3
    one = ClassificationScores.of(labels, (labels + wrong) % 3).estimates["accuracy"]
    assert mean_of([one] * 4).interval() == pytest.approx(one.interval())
