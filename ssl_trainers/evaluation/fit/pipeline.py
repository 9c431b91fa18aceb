"""The stages of `fit`: encode, pretrain, learn from the labels and the pool, and store."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import FOLDS, groups_of, stratified_folds
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.fit import results as shown
from ssl_trainers.evaluation.fit.budget import MOST_SCORES, Clock, plan_encoding
from ssl_trainers.evaluation.fit.candidates import (
    PRETRAINED,
    STATISTICS,
    groups_of_blocks,
    ingredients,
    list_candidates,
)
from ssl_trainers.evaluation.fit.encoders import TrainedBranch, licence_of, open_encoders
from ssl_trainers.evaluation.fit.ensemble import Ensemble
from ssl_trainers.evaluation.fit.joining import JoinedFeatures
from ssl_trainers.evaluation.fit.model import head_weights, write_run
from ssl_trainers.evaluation.fit.pretraining import pretrain, workspace
from ssl_trainers.evaluation.fit.sets import FitSets, open_sets
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.memo import memoised

_OF_MEASUREMENTS = ("image_kind", "image_channels", "image_levels")
_FEWEST_PRETRAINED = 50  # images; fewer teach nothing that given encoders lack
_LEAST_SECONDS = 1.0  # of pretraining, if there is no other encoder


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
    reading = {name: measured[name] for name in _OF_MEASUREMENTS if measured} | reading
    sets = open_sets(sources, unlabelled, settings, ImageSettings.parse(reading), runtime.cache_gb)
    branches, pools, blocks = _encode(given, sets, settings, runtime, clock)

    labelled, count = sets.labelled, len(sets.labelled) + sum(map(len, pools))
    groups = groups_of_blocks({name: one.branch for name, one in branches.items()})
    features = JoinedFeatures({name: values[:count] for name, values in blocks.items()}, groups)
    candidates = list_candidates(
        groups, bool(pools) and count * len(labelled.classes) <= MOST_SCORES
    )
    folds = stratified_folds(labelled.labels, FOLDS, settings.seed, groups_of(labelled))
    fold_of = np.full(len(labelled), -1)
    for number, (_, held_out) in enumerate(folds):
        fold_of[held_out] = number
    if not folds:
        warnings.append("No label can be held out, so the accuracy is unknown. Label more images.")
    log.info(f"Learning from {len(labelled):,} labels and {count - len(labelled):,} other images")
    ensemble = Ensemble(features, candidates, labelled.labels, fold_of)
    everything = np.ones(len(candidates), bool)
    head = head_weights(features, ensemble, ensemble.blend(everything))
    stored = reading | {name: getattr(settings, name) for name in ("minutes", "seed", "group_by")}
    write_run(run, branches, head, labelled, sources, stored, runtime.as_dict())

    steps = _score_ingredients(sets, folds, blocks, features, ensemble, given)
    shown.draw_mistakes(run.images, labelled, ensemble.held_out_probabilities(everything))
    logits = features.vectors[len(labelled) :] @ head["head/kernel"] + head["head/bias"]
    if pools:
        shown.draw_uncertain(run.images, labelled, pools, softmax(logits, axis=1))
    brief = ("ingredient", "accuracy", "accuracy_interval", "validation_accuracy")
    results = {key: value for key, value in steps[-1].items() if key not in brief[::3]} | {
        "ingredients": [{key: step.get(key) for key in brief} for step in steps],
        "labelled_images": len(labelled),
        "pool_images": count - len(labelled),
        "encoders": [{"name": origin, "licence": licence} for origin, licence in licences.items()],
        "seconds": clock.spent,
        "warnings": [*warnings, *sets.warnings],
    }
    write_json(run.results_file, results)
    return results


def _encode(
    given: list[TrainedBranch], sets: FitSets, settings: FitSettings, runtime: Runtime, clock: Clock
) -> tuple[dict[str, TrainedBranch], list[ImageSet], Arrays]:
    """Return the branches, the pool's sample, and each block's features.

    The rows are those of the labelled images, the sample and the validation set, in that order.
    """
    engine, labelled = runtime.start(), sets.labelled
    unlabelled = [images for images in (labelled, *sets.pools) if len(images)]
    branches = [replace(one.branch, origin="") for one in given]  # Only their cost matters.
    folder = workspace(
        unlabelled, minutes=settings.minutes, branches=branches, on=engine.description
    )
    needed = len(labelled) + len(sets.validation or ())
    plan = memoised(
        folder / ".plan.json", lambda: plan_encoding(engine, given, labelled, needed, clock)
    )
    if plan["is_halved"]:
        log.info("There are many labels for this time, so downloaded encoders see half-size images")
        given = [
            one
            if one.settings
            else replace(one, branch=replace(one.branch, side=one.branch.side // 2))
            for one in given
        ]
    pools = sets.pool_sample(plan["pool"])
    encoded = [labelled, *pools, *filter(None, [sets.validation])]
    found = {f"encoder{number:02d}": one for number, one in enumerate(given, 1)}
    blocks: Arrays = {}

    def encode(name: str) -> None:
        log.info(f"Encoding {sum(map(len, encoded)):,} images by {found[name].branch.origin}")
        blocks.update({f"{name}/{k}": v for k, v in found[name].features(engine, encoded).items()})

    for name in found:
        encode(name)
    scores = (len(labelled) + sum(map(len, pools))) * len(labelled.classes)
    seconds = memoised(folder / ".seconds.json", lambda: clock.left_for_pretraining(scores))
    if not given or (seconds and sum(map(len, unlabelled)) >= _FEWEST_PRETRAINED):
        compute = {name: getattr(runtime, name) for name in ("backend", "devices", "precision")}
        own = TrainedBranch.open(
            str(pretrain(folder, unlabelled, seconds or _LEAST_SECONDS, compute))
        )
        found[PRETRAINED] = replace(own, branch=replace(own.branch, origin="its own pretraining"))
        encode(PRETRAINED)
    if labelled.reading.is_measured:
        found[STATISTICS] = TrainedBranch.of_statistics(labelled)
        encode(STATISTICS)
    return found, pools, blocks


def _score_ingredients(
    sets: FitSets,
    folds: list[tuple[np.ndarray, np.ndarray]],
    blocks: Arrays,
    features: JoinedFeatures,
    ensemble: Ensemble,
    given: list[TrainedBranch],
) -> list[dict[str, Any]]:
    """Score a plain probe, and then the model as each ingredient is added, on the same folds."""
    labelled, validation, first_unseen = sets.labelled, sets.validation, len(features.vectors)
    splits = [
        Split(labelled.subset(train), labelled.subset(held_out), fold=number)
        for number, (train, held_out) in enumerate(folds, 1)
    ]
    unseen = {name: values[first_unseen:] for name, values in blocks.items()}
    by_step = {}  # the predictions for each fold, and those for the validation set
    if given:
        plain = next(
            name
            for name in (f"encoder01/{FEATURES}", f"encoder01/{given[0].branch.layers[-1]}")
            if name in blocks
        )
        x, y = blocks[plain], labelled.labels
        by_step[f"a plain probe on {given[0].branch.origin}"] = (
            [shown.plain_probe(x[train], y[train])(x[held_out]) for train, held_out in folds],
            shown.plain_probe(x[: len(y)], y)(unseen[plain]) if validation else y[:0],
        )
    scores = (features.join(unseen) - features.centre) @ ensemble.heads
    for title, allowed in ingredients(list(ensemble.candidates)).items():
        held_out = ensemble.held_out_probabilities(allowed).argmax(axis=1)
        final = ensemble.blend(allowed).logits(scores).argmax(axis=1)
        by_step[title] = [held_out[positions] for _, positions in folds], final
    steps = []
    for title, (predictions, final) in by_step.items():
        steps.append({"ingredient": title, **shown.figures(splits, predictions)})
        if validation:
            on_validation = shown.figures([Split(labelled, validation)], [final])
            steps[-1] |= {
                "validation": on_validation,
                "validation_accuracy": on_validation["accuracy"],
            }
    return steps
