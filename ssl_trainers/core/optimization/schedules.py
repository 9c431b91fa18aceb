"""A schedule gives the multiplier m(t) of a learning rate, after t of T steps."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

Schedule = Callable[[int, int], float]
ScheduleName = Literal["constant", "linear", "cosine", "alex", "step", "probe"]


def constant(step: int, total: int) -> float:
    return 1.0


def linear(step: int, total: int) -> float:
    return 1 - 0.99 * min(step / (0.9 * total), 1)


def cosine(step: int, total: int) -> float:
    floor = 1e-3
    return floor + (1 - floor) * (1 + math.cos(math.pi * min(step / total, 1))) / 2


def piecewise(percentages: Sequence[int], multipliers: Sequence[float]) -> Schedule:
    """Boundaries are rounded down, and passed once the step is beyond them."""
    return lambda step, total: multipliers[sum(step > total * p // 100 for p in percentages)]


def staircase(factor: float, period: int) -> Schedule:
    return lambda step, total: factor ** (step // max(period, 1))


def drops(factor: float, steps: Sequence[int]) -> Schedule:
    return lambda step, total: factor ** sum(step >= boundary for boundary in steps)


def exponential(step: int, total: int) -> float:
    return 1e-3 ** (step / total)


def ramp(floor: float) -> Schedule:
    return lambda step, total: 1 + (floor - 1) * step / total


def delayed(schedule: Schedule, start: int) -> Schedule:
    """Hold the rate for `start` steps, then follow `schedule`. A negative start holds it always."""
    return lambda step, total: schedule(step - start, total - start) if 0 <= start < step else 1.0


def with_warmup(schedule: Schedule, share: float) -> Schedule:
    return lambda step, total: schedule(step, total) * min(1, (step + 1) / max(share * total, 1))


SCHEDULES: dict[ScheduleName, Schedule] = {
    "constant": constant,
    "linear": linear,
    "cosine": cosine,
    "alex": piecewise((20, 40, 60, 80), [250 ** (-passed / 4) for passed in range(5)]),
    "step": piecewise((20, 40, 60), (1, 0.1, 0.01, 0.001)),
    "probe": piecewise((8, 40, 70, 90), (1, 0.1, 0.02, 4e-3, 8e-4)),
}
