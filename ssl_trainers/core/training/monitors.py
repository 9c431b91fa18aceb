"""How probes and scores reach the loop. They get a copy of the weights, so they change nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.engines.base import Arrays


class Criterion(NamedTuple):
    """The checkpoint at which the scalar `tag` is lowest is kept as the best."""

    tag: str
    basis: str  # what it was measured with; values on different bases do not compare


class Moment(NamedTuple):
    networks: Networks
    weights: Arrays
    step: int
    is_last: bool


@dataclass(frozen=True)
class Observation:
    scalars: Mapping[str, float] = field(default_factory=dict)
    pictures: Mapping[str, Montage] = field(default_factory=dict)


class Monitor:
    criterion: Criterion | None = None
    time_share: float | None = None  # it misses the turns that would take more of the run's time

    def observe(self, moment: Moment) -> Observation:
        """Asked for about ten times in a run, and after its first step and its last."""
        return Observation()

    def pictures(self, networks: Networks, weights: Arrays) -> Mapping[str, Montage]:
        """Asked for whenever the step's own montages are written."""
        return {}
