import time

import pytest

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.optimization.schedules import SCHEDULES, constant, staircase, with_warmup
from ssl_trainers.core.training.intervals import Intervals, Throttle


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", {0: 1, 100: 1}),
        ("cosine", {0: 1, 50: 0.5005, 100: 0.001, 200: 0.001}),
        ("linear", {0: 1, 45: 0.505, 90: 0.01, 100: 0.01}),
        ("alex", {20: 1, 21: 250**-0.25, 80: 250**-0.75, 81: 1 / 250}),
        ("step", {20: 1, 21: 0.1, 41: 0.01, 61: 0.001, 100: 0.001}),
        ("probe", {8: 1, 9: 0.1, 41: 0.02, 71: 4e-3, 91: 8e-4}),
    ],
)
def test_values(name, expected):
    assert {t: SCHEDULES[name](t, 100) for t in expected} == pytest.approx(expected)


def test_boundaries_are_rounded_down():
    assert [SCHEDULES["step"](t, 7) for t in range(6)] == [1, 1, 0.1, 0.01, 0.01, 0.001]


def test_staircase_and_warmup():
    assert [staircase(0.5, 2)(t, 9) for t in range(5)] == [1, 1, 0.5, 0.5, 0.25]
    assert staircase(0.5, 0)(3, 9) == 0.125
    assert [with_warmup(constant, 0.4)(t, 10) for t in range(5)] == [0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize("total", [1, 7, 250, 1001])
@pytest.mark.parametrize("longest", [1, 32])
def test_calls_cover_each_step_once_and_end_at_checkpoints(total, longest):
    intervals = Intervals.of(Runtime(checkpoint_every=45), total, longest)
    calls = list(intervals.calls(0, longest))
    assert [step for call in calls for step in call] == list(range(total))
    assert max(map(len, calls)) <= longest
    assert {1, total, *range(45, total, 45)} <= {call.stop for call in calls}


@pytest.mark.parametrize("requested", [False, True])
def test_costly_work_is_skipped_unless_it_was_asked_for(monkeypatch, requested):
    clock = [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    throttle = Throttle(Intervals.of(Runtime(), 1000, 1), 100, requested)
    with throttle.timed():
        clock[0] = 1
    assert [throttle.is_due(step) for step in (100, 150, 1000)] == [requested, False, True]
    clock[0] = 51
    assert throttle.is_due(200)
