from types import SimpleNamespace

import pytest

from ssl_trainers.core.logs.diagnosis import diagnose


def kinds(scalars, until=1000, total=1000, init=None):
    trainer = SimpleNamespace(
        config=SimpleNamespace(init=init),
        starts_from=None,
        chance_levels=lambda: {"hits": 0.25},
        own_warnings=lambda means: {},
    )
    lines = [{"step": step, **scalars(step)} for step in range(10, until + 1, 10)]
    return set(diagnose(lines, trainer, total))


def test_a_task_that_is_learned_in_time_gets_no_warning():
    assert not kinds(lambda step: {"hits": min(1, 0.25 + step / 500), "features/spread": 0.4})


def test_chance_is_reported_only_after_a_fair_time():
    def guessing(step):
        return {"hits": 0.25 + 0.1 * (-1) ** (step // 10)}

    assert kinds(guessing) == {"chance"}
    assert not kinds(guessing, until=150)
    assert not kinds(guessing, total=100_000)


def test_a_task_solved_at_once_is_reported_unless_the_start_was_trained():
    def solved(step):
        return {"hits": min(1, step / 40)}

    assert kinds(solved) == {"solved"}
    assert not kinds(solved, init="a run")


@pytest.mark.parametrize(
    ("tag", "value"),
    [("features/spread", 0.001), ("features/effective_rank", 1.2), ("embedding/spread", 0.01)],
)
def test_collapse_is_judged_by_the_newest_settled_figure(tag, value):
    assert kinds(lambda step: {tag: value} if step == 500 else {}) == {"collapse"}
    assert not kinds(lambda step: {tag: value} if step == 10 else {})
    assert not kinds(lambda step: {tag: value if step < 500 else 50})
