"""The stages of `fit`: encode, pretrain, learn from the labels and the pool, and store."""

from typing import Any

import numpy as np
from scipy.special import softmax

from ssl_trainers.core.config.image_settings import MEASUREMENT_SETTINGS, ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.labels.folds import FOLDS, Fold, groups_of, stratified_folds
from ssl_trainers.evaluation.fit.budget import MOST_SCORES, Clock
from ssl_trainers.evaluation.fit.candidates import (
    groups_of_blocks,
    list_candidates,
)
from ssl_trainers.evaluation.fit.encoders import licence_of, open_encoders
from ssl_trainers.evaluation.fit.encoding import Encoded, encode
from ssl_trainers.evaluation.fit.ensemble import Ensemble
from ssl_trainers.evaluation.fit.joining import JoinedFeatures
from ssl_trainers.evaluation.fit.model import head_weights, write_run
from ssl_trainers.evaluation.fit.results import draw_mistakes, draw_uncertain, score_ingredients
from ssl_trainers.evaluation.fit.sets import open_sets
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json


def fit_model(
    run: RunFolder,
    sources: Sources,
    unlabelled: str | None,
    settings: FitSettings,
    reading: dict[str, Any],
    runtime: Runtime,
) -> dict[str, Any]:
    given, warnings = open_encoders(settings.encoders)
    licences = {one.branch.origin: licence_of(one.branch.origin) for one in given}
    for origin, licence in licences.items():
        log.info(f"Encoder: {origin}" + (f" (licence: {licence})" if licence else ""))
    clock = Clock(settings.minutes)
    # A run on measurements expects them at its own levels.
    measured = next((one.settings for one in given if one.settings.get("image_levels")), {})
    reading = {name: measured[name] for name in MEASUREMENT_SETTINGS if measured} | reading
    sets = open_sets(sources, unlabelled, settings, ImageSettings.parse(reading), runtime.cache_gb)
    encoded = encode(given, sets, runtime, clock)

    labelled, pool_count = sets.labelled, encoded.training_count - len(sets.labelled)
    folds = stratified_folds(labelled.labels, FOLDS, settings.seed, groups_of(labelled))
    if not folds:
        warnings.append("No label can be held out, so the accuracy is unknown. Label more images.")
    log.info(f"Learning from {len(labelled):,} labels and {pool_count:,} other images")
    ensemble = _learn(encoded, folds)
    head = head_weights(ensemble)
    stored = reading | {name: getattr(settings, name) for name in ("minutes", "seed", "group_by")}
    write_run(run, encoded.branches, head, labelled, sources, stored, runtime.as_dict())

    draw_mistakes(run.images, labelled, ensemble.held_out_probabilities())
    if encoded.pools:
        logits = (
            ensemble.features.vectors[len(labelled) :] @ head["head/kernel"] + head["head/bias"]
        )
        draw_uncertain(run.images, labelled, encoded.pools, softmax(logits, axis=1))
    results = score_ingredients(encoded, folds, ensemble) | {
        "labelled_images": len(labelled),
        "pool_images": pool_count,
        "encoders": [{"name": origin, "licence": licence} for origin, licence in licences.items()],
        "seconds": clock.spent,
        "warnings": [*warnings, *sets.warnings],
    }
    write_json(run.results_file, results)
    return results


def _learn(encoded: Encoded, folds: list[Fold]) -> Ensemble:
    labelled, count = encoded.sets.labelled, encoded.training_count
    groups = groups_of_blocks({name: one.branch for name, one in encoded.branches.items()})
    features = JoinedFeatures({name: rows[:count] for name, rows in encoded.blocks.items()}, groups)
    propagates = bool(encoded.pools) and count * len(labelled.classes) <= MOST_SCORES
    fold_of = np.full(len(labelled), -1)
    for number, (_, held_out) in enumerate(folds):
        fold_of[held_out] = number
    return Ensemble(features, list_candidates(groups, propagates), labelled.labels, fold_of)
