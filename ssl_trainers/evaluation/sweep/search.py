"""Optuna proposes the next trial of a search.

Its study is rebuilt in memory for each proposal, so no sampler or database is ever stored.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ssl_trainers.evaluation.sweep.space import Space, Trial, Varied

FAILED = -math.inf  # as a merit
_RANDOM_TRIALS = 5  # before the sampler learns; Optuna's ten would use up a short search
_GUIDED_DRAWS, _RANDOM_DRAWS = 5, 2000  # to find a trial that is new


def propose(space: Space, earlier: Sequence[tuple[Trial, float | None]], seed: int) -> Trial | None:
    """Return a new trial, or None if none is left. A trial that is under way has no merit yet."""
    import optuna  # slow to import

    distributions = {one.name: _distribution(one) for one in space.settings}
    own_seed = int(np.random.default_rng([seed, len(earlier)]).integers(2**31))
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=_RANDOM_TRIALS, seed=own_seed, constant_liar=True
    )
    states, taken = optuna.trial.TrialState, [trial for trial, _ in earlier]
    with _quiet(optuna.logging):
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial, merit in earlier:
            # The sampler ignores what Optuna calls failed, and would return to where runs diverge.
            state = states.RUNNING if merit is None else states.COMPLETE
            values = {one.name: _encoded(one, trial[one.name]) for one in space.settings}
            study.add_trial(
                optuna.trial.create_trial(
                    state=state, value=merit, params=values, distributions=distributions
                )
            )
        for draw in range(_GUIDED_DRAWS + _RANDOM_DRAWS):
            if draw == _GUIDED_DRAWS:
                study.sampler = optuna.samplers.RandomSampler(own_seed)
            drawn = study.ask(distributions).params
            trial = {one.name: _decoded(one, drawn[one.name]) for one in space.settings}
            if trial not in taken:
                return trial
    return None


def _distribution(varied: Varied) -> Any:
    from optuna import distributions

    if not varied.is_range:  # Optuna's choices cannot be lists, so they are numbered.
        return distributions.CategoricalDistribution(range(len(varied.values)))
    low, high = varied.values
    if isinstance(low, int) and isinstance(high, int):
        return distributions.IntDistribution(low, high, log=varied.is_logarithmic)
    return distributions.FloatDistribution(low, high, log=varied.is_logarithmic)


def _encoded(varied: Varied, value: Any) -> Any:
    return value if varied.is_range else varied.values.index(value)


def _decoded(varied: Varied, drawn: Any) -> Any:
    return varied.rounded(drawn) if varied.is_range else varied.values[drawn]


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    level = logging.get_verbosity()
    logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        logging.set_verbosity(level)
