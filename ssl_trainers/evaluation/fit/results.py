"""The figures and pictures of a fit. Every figure comes from labels that were held out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.folds import Fold
from ssl_trainers.evaluation.fit.candidates import ingredients
from ssl_trainers.evaluation.fit.encoding import Encoded
from ssl_trainers.evaluation.fit.ensemble import Ensemble
from ssl_trainers.evaluators.probes.splits import Split, scores_of
from ssl_trainers.metrics.classification import classification_scores
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.utils.figures import picture_grid, shortened

_ROWS, _COLUMNS, _LONGEST_NAME = 3, 8, 14


def score_ingredients(encoded: Encoded, folds: list[Fold], ensemble: Ensemble) -> dict[str, Any]:
    """Score a plain probe, and then the model as each ingredient is added, on the same folds."""
    labelled, validation = encoded.sets.labelled, encoded.sets.validation
    unseen = {name: rows[encoded.training_count :] for name, rows in encoded.blocks.items()}
    predictions = {}  # by ingredient: those for each fold, and those for the validation set
    if first := encoded.branches.get("encoder01"):
        layers = first.branch.layers
        block = f"encoder01/{FEATURES if FEATURES in layers else layers[-1]}"
        x, y = encoded.blocks[block][: len(labelled)], labelled.labels
        predictions[f"a plain probe on {first.branch.origin} at {first.branch.side} px"] = (
            [_plain_probe(x[train], y[train])(x[held_out]) for train, held_out in folds],
            _plain_probe(x, y)(unseen[block]) if validation else y[:0],
        )
    scores = (ensemble.features.join(unseen) - ensemble.features.centre) @ ensemble.heads
    for title, allowed in ingredients(list(ensemble.candidates)).items():
        classes = ensemble.held_out_probabilities(allowed).argmax(axis=1)
        on_validation = ensemble.blend(allowed).logits(scores).argmax(axis=1)
        predictions[title] = [classes[held_out] for _, held_out in folds], on_validation

    splits = [
        Split(labelled.subset(train), labelled.subset(held_out), fold=number)
        for number, (train, held_out) in enumerate(folds, 1)
    ]
    table = []
    for title, (by_fold, on_validation) in predictions.items():
        figures = _figures(splits, by_fold)
        if validation:
            figures["validation"] = _figures([Split(labelled, validation)], [on_validation])
        table.append(
            {
                "ingredient": title,
                **{key: figures[key] for key in ("accuracy", "accuracy_interval")},
                "validation_accuracy": figures["validation"]["accuracy"] if validation else None,
            }
        )
    if validation:  # Calibrated probabilities are as sure as they are right.
        probabilities = softmax(ensemble.blend().logits(scores), axis=1)
        figures["validation"]["mean_probability"] = float(probabilities.max(axis=1).mean())
    return figures | {"ingredients": table}  # The last ingredient completes the model.


def _plain_probe(features: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit what a user would without us: scikit-learn's logistic regression, at its defaults."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1000) if len(set(labels)) > 1 else DummyClassifier()
    return model.fit(features, labels).predict


def _figures(splits: Sequence[Split], predictions: Sequence[np.ndarray]) -> dict[str, Any]:
    if not splits:
        return {"accuracy": None, "accuracy_interval": None}
    return classification_scores(scores_of(splits, predictions), splits[0].test.classes)


def draw_mistakes(folder: Path, labelled: ImageSet, held_out: np.ndarray) -> None:
    """Show the held-out labels that the model disbelieves most. `held_out` is [n, classes]."""
    predicted, trust = held_out.argmax(axis=1), held_out[np.arange(len(held_out)), labelled.labels]
    wrong = np.flatnonzero(np.isfinite(trust) & (predicted != labelled.labels))
    cells = [
        (labelled, n, f"{_name(labelled, labelled.labels[n])}\n→ {_name(labelled, predicted[n])}")
        for n in wrong[np.argsort(trust[wrong])][: _ROWS * _COLUMNS]
    ]
    _draw(folder / "worst-mistakes", "the label → the prediction while it was held out", cells)


def draw_uncertain(
    folder: Path, labelled: ImageSet, pools: Sequence[ImageSet], probabilities: np.ndarray
) -> None:
    """Show the images of the pool whose class is least certain."""
    places = [(pool, position) for pool in pools for position in range(len(pool))]
    cells: list[Any] = [
        (*places[n], f"{_name(labelled, probabilities[n].argmax())}\n{probabilities[n].max():.2f}")
        for n in np.argsort(probabilities.max(axis=1))[: _ROWS * _COLUMNS]
    ]
    _draw(folder / "least-certain", "the predicted class and its probability", cells)


def _name(labelled: ImageSet, number: int) -> str:
    return shortened(labelled.classes[number], _LONGEST_NAME)


def _draw(stem: Path, title: str, cells: Sequence[tuple[ImageSet, Any, str]]) -> None:
    drawn = [(images.pictures(np.array([n]))[0], text, "black") for images, n, text in cells]
    if rows := [drawn[start : start + _COLUMNS] for start in range(0, len(drawn), _COLUMNS)]:
        picture_grid(stem.with_name(f"{stem.name}-0000000.png"), title, rows)
