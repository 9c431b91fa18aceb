"""A monitor is what the loop asks of an evaluator. The public `Evaluator` extends it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.state.loaded_run import LoadedRun


class Criterion(NamedTuple):
    """The checkpoint at which the scalar `tag` is lowest is kept as the best."""

    tag: str
    basis: str  # what it was measured with; values on different bases do not compare


@dataclass(frozen=True)
class Observation:
    scalars: Mapping[str, float] = field(default_factory=dict)
    pictures: Mapping[str, Montage] = field(default_factory=dict)


class Monitor:
    criterion: Criterion | None = None
    time_share: float | None = None  # calls beyond this share of the run's time are skipped

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        """The loop calls this about ten times in a run, and after its first step and its last."""
        return Observation()

    def pictures(self, run: LoadedRun) -> Mapping[str, Montage]:
        """The loop calls this whenever it writes the step's own montages."""
        return {}
