"""Parts and phases declare which networks learn by which rule, and in which order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from ssl_trainers.core.optimization.optimizers import Optimizer
from ssl_trainers.core.optimization.schedules import Schedule, constant


@dataclass(frozen=True)
class WeightDecay:
    """`loss` adds (λ/2)·Σθ² to the loss; `gradient` adds λθ to the mean gradient; `decoupled`
    shrinks θ by λ·m(t), whatever the learning rate. Patterns are globs of variable names.
    """

    strength: float
    kind: Literal["decoupled", "loss", "gradient"] = "decoupled"
    patterns: tuple[str, ...] = ("*/kernel",)

    def covers(self, name: str) -> bool:
        return self.strength > 0 and any(fnmatchcase(name, pattern) for pattern in self.patterns)


@dataclass(frozen=True)
class Part:
    """A part is networks that descend one loss together. Without an optimizer it is frozen."""

    name: str
    networks: Sequence[Any]  # built Keras models, each with a name of its own
    optimizer: Optimizer | None
    schedule: Schedule = constant
    decay: WeightDecay = WeightDecay(0.0)
    gradient_multipliers: Mapping[str, float] = field(default_factory=dict)  # by glob
    per_tower: bool = False  # each tower trains a copy of its own, never averaged
    average: bool = False  # keep a moving average of the weights, for evaluation
    # Keep a teacher ξ ← τξ + (1 − τ)θ. This is the first τ; it rises to 1 along a cosine.
    teacher_momentum: float | None = None

    def gradient_multiplier(self, name: str) -> float:
        multipliers = self.gradient_multipliers.items()
        return next((value for pattern, value in multipliers if fnmatchcase(name, pattern)), 1.0)


@dataclass(frozen=True)
class Phase:
    """A phase is one forward pass and one update of `parts`. A step runs its phases in order."""

    name: str
    parts: tuple[str, ...]
    new_batch: bool = True  # else it sees the previous phase's examples, with new random keys


def in_scopes(name: str, scopes: Iterable[str]) -> bool:
    """Scopes match whole path components: `conv1` is no prefix of `conv10`."""
    return any(f"{name}/".startswith(f"{scope.strip('/')}/") for scope in scopes)
