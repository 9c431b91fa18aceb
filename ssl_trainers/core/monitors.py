"""How probes and scores reach the loop. They get a copy of the weights, so they change nothing."""

from collections.abc import Mapping
from typing import NamedTuple

from ssl_trainers.core.batch import Montage
from ssl_trainers.core.networks import Networks
from ssl_trainers.engines.base import Arrays


class Criterion(NamedTuple):
    """The checkpoint at which the scalar `tag` is lowest is kept as the best."""

    tag: str
    basis: str  # what it was measured with; values on different bases do not compare


class Monitor:
    criterion: Criterion | None = None

    def scalars(self, networks: Networks, weights: Arrays) -> Mapping[str, float]:
        """Asked for about ten times in a run."""
        return {}

    def pictures(self, networks: Networks, weights: Arrays) -> Mapping[str, Montage]:
        """Asked for whenever the step's own montages are written."""
        return {}
