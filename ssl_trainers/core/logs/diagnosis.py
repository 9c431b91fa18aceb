"""The diagnosis warns, from what a run has logged, that it is learning nothing of use."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ssl_trainers.core.method.base import BaseTrainer

RANK_TAG, SPREAD_TAG = "features/effective_rank", "features/spread"
EMBEDDING_SPREAD_TAG = "embedding/spread"

_WARMUP = 100  # until then, batch-norm statistics are near their starting values
_LEAST_RANK, _LEAST_SPREAD, _LEAST_EMBEDDING_SPREAD = 2.0, 0.01, 0.05
_NEAR_CHANCE, _NEAR_PERFECT = 0.03, 0.98  # shares of the way from chance to a perfect score

Lines = Sequence[Mapping[str, float]]


def diagnose(lines: Lines, trainer: BaseTrainer[Any], total: int) -> dict[str, str]:
    """Return warnings by their kind."""
    step = int(lines[-1]["step"]) if lines else 0
    if step < _WARMUP:
        return {}
    warnings = {}
    if signs := _signs_of_collapse(lines):
        warnings["collapse"] = collapse_warning(signs)
    later = {tag: _mean(lines, tag, step // 2, step) for tag in lines[-1]}
    warnings |= trainer.own_warnings({t: mean for t, mean in later.items() if mean is not None})
    early = max(_WARMUP, total // 100)
    starts_trained = trainer.config.init and not trainer.starts_from
    for tag, chance in trainer.chance_levels().items():
        lately, at_first = _mean(lines, tag, step // 2, step), _mean(lines, tag, early // 2, early)
        has_had_time = step >= max(2 * _WARMUP, total // 4)
        if has_had_time and lately is not None and lately < chance + _NEAR_CHANCE * (1 - chance):
            warnings["chance"] = (
                f"The pretext task stays at chance: {tag} is {lately:.2f} by step {step:,}, and "
                f"guessing gives {chance:.2f}. The data may hold no cue for it, as images with no "
                "'up' hold none for rotation. Try another method or --learning-rate."
            )
        if not starts_trained and at_first and at_first > chance + _NEAR_PERFECT * (1 - chance):
            warnings["solved"] = (
                f"The pretext task was solved at once: {tag} was {at_first:.2f} within {early:,} "
                "steps. A shortcut, such as a border or a colour, leaves little to learn. Try "
                "stronger augmentation or another method."
            )
    return warnings


def collapse_warning(signs: str) -> str:
    return (
        f"The features have collapsed: {signs}, so all images look much alike to the network. "
        "Try a lower --learning-rate or --weight-decay, a larger batch or the default settings."
    )


def _signs_of_collapse(lines: Lines) -> str:
    floors = {
        RANK_TAG: _LEAST_RANK,
        SPREAD_TAG: _LEAST_SPREAD,
        EMBEDDING_SPREAD_TAG: _LEAST_EMBEDDING_SPREAD,
    }
    settled = [line for line in lines if line["step"] >= _WARMUP]
    newest = {tag: line[tag] for line in settled for tag in floors if tag in line}
    return " and ".join(f"{tag} is {v:.2g}" for tag, v in newest.items() if v < floors[tag])


def _mean(lines: Lines, tag: str, after: int, until: int) -> float | None:
    values = [line[tag] for line in lines if tag in line and after < line["step"] <= until]
    return fmean(values) if values else None
