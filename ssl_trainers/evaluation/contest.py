"""Features under one protocol, and the ranking that follows. Intervals are over the test images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.core.inference import Inference
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling import FOLDS, few_per_class, stratified_folds
from ssl_trainers.engines.base import Arrays
from ssl_trainers.errors import TrainingDiverged, UserError
from ssl_trainers.evaluation import classifiers
from ssl_trainers.evaluation.few_labels import accuracy_by_labels
from ssl_trainers.evaluation.geometry import effective_rank
from ssl_trainers.evaluation.scores import gain_interval, wilson_interval
from ssl_trainers.models.catalog import FEATURES


class Split(NamedTuple):
    known: ImageSet
    tested: ImageSet
    fold: int | None = None  # as --held-out-fold counts


@dataclass(frozen=True)
class Score:
    """Plain values, so that JSON can keep it."""

    effective_rank: float
    hits: list[bool] = field(default_factory=list)  # for each test image; none without labels
    curve: list[tuple[float, float]] = field(default_factory=list)  # labels per class, accuracy

    @classmethod
    def pooled(cls, scores: Sequence["Score"]) -> "Score":
        """Of networks that were each trained for one fold."""
        hits = [hit for score in scores for hit in score.hits]
        labels = float(np.mean([score.curve[-1][0] for score in scores]))
        rank = float(np.mean([score.effective_rank for score in scores]))
        return cls(rank, hits, [(labels, float(np.mean(hits)))])


def splits_of(
    labelled: ImageSet, validation: ImageSet | None, per_class: int | None, seed: int
) -> list[Split]:
    """Without a validation set, as many folds as it takes to test on enough images."""
    if validation is not None:
        tested = validation.labelled_like(labelled.classes)
        return [Split(few_per_class(labelled, per_class, seed), tested)]
    splits: list[Split] = []
    for fold, (known, held_out) in enumerate(stratified_folds(labelled.labels, FOLDS, seed), 1):
        if sum(len(split.tested) for split in splits) < classifiers.ENOUGH_HELD_OUT:
            few = few_per_class(labelled.subset(known), per_class, seed)
            splits.append(Split(few, labelled.subset(held_out), fold))
    if not splits:
        raise UserError(
            f"{labelled.source} has one example of each class, so none can be tested. Label "
            "more, or give both --labelled-data and --val-data."
        )
    return splits


def score_features(
    extract: Inference,
    weights: Arrays,
    sample: ImageSet,
    splits: Sequence[Split],
    mode: str,
    seed: int,
) -> Score:
    def features(images: ImageSet) -> np.ndarray:
        values = extract(weights, images)[FEATURES]
        if not np.isfinite(values).all():
            raise TrainingDiverged("Its features are not finite.")
        return values

    rank = effective_rank(features(sample))
    if not splits:
        return Score(rank)
    fit, settings = classifiers.fitter(mode)
    hits: list[bool] = []
    curves = []
    for split in splits:
        known, tested = ((features(images), images.labels) for images in split[:2])
        fitted = classifiers.fit_tuned(fit, settings, *known, seed)
        hits += (fitted.predict(tested[0]).argmax(axis=1) == tested[1]).tolist()
        curves.append(accuracy_by_labels(fit, fitted.setting, known, tested, seed))
    labels = float(np.mean([len(split.known) / len(split.known.classes) for split in splits]))
    counts = [n for n in curves[0] if n < labels and all(n in curve for curve in curves)]
    curve = [(float(n), float(np.mean([curve[n] for curve in curves]))) for n in counts]
    return Score(rank, hits, [*curve, (labels, float(np.mean(hits)))])


def ranking(
    scores: Mapping[str, Score], baselines: Mapping[str, str], facts: Mapping[str, dict[str, Any]]
) -> list[dict[str, Any]]:
    """Best first. `baselines` names the random start of each method; the rest are references."""

    def merit(name: str) -> float:
        return float(np.mean(scores[name].hits or scores[name].effective_rank))

    order = sorted(scores, key=merit, reverse=True)
    winner = next(name for name in order if name in baselines)
    entries = []
    for name in order:
        score, hits = scores[name], np.array(scores[name].hits, bool)
        entry: dict[str, Any] = {"method": name, "accuracy": None}
        entry["effective_rank"] = score.effective_rank
        if len(hits):
            entry |= {
                "accuracy": merit(name),
                "accuracy_interval": wilson_interval(int(hits.sum()), len(hits)),
                "accuracy_by_labels_per_class": list(map(list, score.curve)),
            }
            for key, other in (("winner", winner), ("random", baselines.get(name, name))):
                if other != name:
                    low, high = gain_interval(hits, np.array(scores[other].hits, bool))
                    entry[f"against_{key}"] = {
                        "method": other,
                        "difference": merit(name) - merit(other),
                        "interval": [low, high],
                        "within_noise": low <= 0 <= high,
                    }
        entries.append(entry | {"reference": name not in baselines} | facts[name])
    return entries


def remarks(entry: Mapping[str, Any]) -> str:
    """Whatever in an entry of the ranking should make its reader careful."""
    notes = ["reference"] if entry.get("reference") else []
    if (versus := entry.get("against_winner")) and versus["within_noise"]:
        notes.append(f"within noise of {versus['method']}")
    if versus := entry.get("against_random"):
        if versus["within_noise"]:
            notes.append("within noise of its random start")
        elif versus["difference"] < 0:
            notes.append("worse than its random start")
    if entry.get("warnings"):
        notes.append("see its warnings")
    return "; ".join(notes)
