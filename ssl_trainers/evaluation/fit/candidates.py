"""`fit` tries several mixes of features, and its table adds their ingredients one by one."""

from collections.abc import Mapping, Sequence

import numpy as np

from ssl_trainers.evaluation.fit.ensemble import Candidate, Variant
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.supervised.fitted import DEVIATION, UNFLIPPED

PRETRAINED, STATISTICS = "pretrained", "statistics"  # the names of the branches that `fit` makes
_PRETRAINED_SHARES = (0.25, 0.5, 0.75)  # of a mix
_STATISTICS_SHARE = 0.4


def groups_of_blocks(blocks: Sequence[str]) -> dict[str, list[str]]:
    """Group the blocks, which are named `branch/layer`. A class token is a group by itself."""
    groups: dict[str, list[str]] = {}
    for block in blocks:
        branch, _, layer = block.partition("/")
        kind = FEATURES if layer == FEATURES else "deviations" if DEVIATION in layer else "maps"
        kind = UNFLIPPED.strip() if layer.endswith(UNFLIPPED) else kind
        groups.setdefault(f"{branch}/{kind}", []).append(block)
    return groups


def list_candidates(
    groups: Mapping[str, list[str]], variants: Sequence[Variant]
) -> list[Candidate]:
    """Go from the first encoder's plain features, which suit photographs, towards our own."""
    own, statistics = f"{PRETRAINED}/{FEATURES}", f"{STATISTICS}/maps"
    unflipped = [group for group in groups if group.endswith(UNFLIPPED.strip())]
    given = [group for group in groups if group not in (own, statistics, *unflipped)]
    first = [group for group in given if group.partition("/")[0] == given[0].partition("/")[0]]
    # The patches of a transformer are worth more beside other encoders than its token is.
    everything = {g: 2.0 if g in first[1:] else 1.0 for g in given} or {own: 1.0}
    mixes = [dict.fromkeys(first[:1], 1.0), dict.fromkeys(first, 1.0), everything]
    if given and own in groups:
        mixes += [_with_share(everything, own, share) for share in _PRETRAINED_SHARES]
    if statistics in groups:
        without_and_with_own = mixes[2:5:2]
        mixes += [_with_share(mix, statistics, _STATISTICS_SHARE) for mix in without_and_with_own]
    mixes.append(dict.fromkeys(unflipped, 1.0))  # for targets that a flip would change
    distinct = [mix for number, mix in enumerate(mixes) if mix and mix not in mixes[:number]]
    return [Candidate(mix, variant) for mix in distinct for variant in variants]


def _with_share(mix: Mapping[str, float], group: str, share: float) -> dict[str, float]:
    return {**mix, group: sum(mix.values()) * share / (1 - share)}


def ingredients(candidates: list[Candidate]) -> dict[str, np.ndarray]:
    """Map the title of each step to the candidates that it allows. The last allows all."""

    def using(branch: str) -> np.ndarray:
        return np.array([any(g.startswith(f"{branch}/") for g in one.shares) for one in candidates])

    inductive = np.array([not one.variant.uses_pool for one in candidates])
    steps = {
        "all layers and encoders": inductive & ~using(PRETRAINED) & ~using(STATISTICS),
        "pretraining on your images": inductive & ~using(STATISTICS),
        "channel statistics": inductive,
        "labels spread over the pool": np.ones(len(candidates), bool),
    }
    counts = [0, *(allowed.sum() for allowed in steps.values())]
    return {
        title: allowed
        for (title, allowed), before in zip(steps.items(), counts, strict=False)
        if allowed.sum() > before
    }
