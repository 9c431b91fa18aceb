"""No test may depend on the machine's speed, so the clocks that plan work are made steady."""

import itertools
from types import SimpleNamespace

from ssl_trainers.core.training import loop
from ssl_trainers.evaluation.fit import budget, pretraining
from ssl_trainers.trainers.runs import teaching

TICKS_PER_SECOND = 32  # A power of two keeps the differences between readings exact.


def steady_the_clocks():
    """Each reading takes one tick, so `minutes=1` is 60 * 32 steps on every machine."""
    for module in (loop, budget, pretraining, teaching):
        read = (ticks / TICKS_PER_SECOND for ticks in itertools.count(1)).__next__
        module.time = SimpleNamespace(perf_counter=read, monotonic=read)
