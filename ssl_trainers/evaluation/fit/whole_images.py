"""For a target of the whole image, `fit` joins features and blends linear heads on them."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.evaluation.fit.budget import MOST_SCORES, Clock
from ssl_trainers.evaluation.fit.candidates import groups_of_blocks, ingredients, list_candidates
from ssl_trainers.evaluation.fit.class_heads import ClassEnsemble
from ssl_trainers.evaluation.fit.class_pictures import draw_mistakes, draw_uncertain
from ssl_trainers.evaluation.fit.encoding import Encoded, encode
from ssl_trainers.evaluation.fit.ensemble import Ensemble
from ssl_trainers.evaluation.fit.joining import JoinedFeatures
from ssl_trainers.evaluation.fit.model import joined_model
from ssl_trainers.evaluation.fit.results import Fit, Outcomes, draw_errors, plain_probe_title
from ssl_trainers.evaluation.fit.ridge_heads import RidgeEnsemble
from ssl_trainers.evaluation.fit.sets import FitSets
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.tasks.base import Task, having_learned
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.trainers.supervised.fitted import UNFLIPPED
from ssl_trainers.utils.console import log
from ssl_trainers.utils.cores import one_thread
from ssl_trainers.utils.errors import UserError


def fit_whole_images(
    task: Task, given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock
) -> Fit:
    labelled, data = sets.labelled, sets.labelled.info()
    if not task.has_classes and task.targets(labelled).shape[1:] != (len(task.names(data)),):
        raise UserError("fit needs a target for each output of the task. Use 'transfer' instead.")
    encoded = encode(given, sets, runtime, clock, with_details=not task.has_classes)
    pool_count = encoded.training_count - len(labelled)
    log.info(f"Learning from {len(labelled):,} labels and {pool_count:,} other images")
    ensemble = _learn(task, encoded)

    outcomes = _plain_probe(task, encoded)
    unseen = {name: rows[encoded.training_count :] for name, rows in encoded.blocks.items()}
    scores = ensemble.scores(ensemble.features.join(unseen))
    for title, allowed in ingredients(list(ensemble.candidates)).items():
        held_out, blend = ensemble.held_out(allowed), ensemble.blend(allowed)
        by_fold = [task.decode(found, having_learned(data, own.learned)) for found, own in held_out]
        tested = blend.predictions(scores)
        outcomes[title] = Outcomes(
            by_fold, task.decode(tested, having_learned(data, blend.learned))
        )

    def draw(folder: Path) -> None:
        if not task.has_classes:
            return draw_errors(folder, task, sets.splits, by_fold)
        if held_out:
            positions = np.concatenate([test for _, test in sets.folds])
            draw_mistakes(
                folder, labelled.subset(positions), np.vstack([found for found, _ in held_out])
            )
        of_pool = ensemble.head(blend)(ensemble.features.vectors[len(labelled) :])
        draw_uncertain(folder, labelled, encoded.pools, of_pool)

    # Calibrated probabilities are on average as high as the accuracy.
    is_sure = task.has_classes and sets.validation
    notes = {"mean_probability": float(tested.max(axis=1).mean())} if is_sure else {}
    return Fit(joined_model(ensemble, encoded.branches), outcomes, pool_count, draw, notes)


def _learn(task: Task, encoded: Encoded) -> Ensemble:
    labelled, count = encoded.sets.labelled, encoded.training_count
    groups = groups_of_blocks(list(encoded.blocks))
    features = JoinedFeatures({name: rows[:count] for name, rows in encoded.blocks.items()}, groups)
    kind = ClassEnsemble if task.has_classes else RidgeEnsemble
    propagates = bool(encoded.pools) and count * len(task.names(labelled.info())) <= MOST_SCORES
    variants = [variant for variant in kind.variants if propagates or not variant.uses_pool]
    fold_of = np.full(len(labelled), -1)
    for number, (_, held_out) in enumerate(encoded.sets.folds):
        fold_of[held_out] = number
    with one_thread():  # Its thousands of small products would only wait for each other.
        return kind(
            task, features, list_candidates(groups, variants), task.targets(labelled), fold_of
        )


def _plain_probe(task: Task, encoded: Encoded) -> dict[str, Outcomes]:
    """Return the table's first row, if there is a given encoder and the task has a plain model."""
    if not (first := encoded.branches.get("encoder01")):
        return {}
    sets, layers = encoded.sets, first.branch.layers
    block = f"encoder01/{FEATURES if FEATURES in layers else layers[-1]}"
    x = encoded.blocks[block + UNFLIPPED * bool(first.branch.flips)]
    y, data = task.targets(sets.labelled), sets.labelled.info()

    def tested(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return task.decode(task.fit_linear(x[train], y[train])(x[test]), data)

    with suppress(UserError):
        unseen = np.arange(encoded.training_count, len(x))
        on_validation = tested(np.arange(len(y)), unseen) if sets.validation else None
        return {
            plain_probe_title(first.branch): Outcomes(
                [tested(*fold) for fold in sets.folds], on_validation
            )
        }
    return {}
