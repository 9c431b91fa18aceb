"""Each candidate's features are scored under one protocol, and the scores give the ranking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.gain import Probes
from ssl_trainers.evaluators.probes.splits import Split, SplitSettings, scores_of
from ssl_trainers.metrics.geometry import effective_rank
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.tasks.base import Task


@dataclass(frozen=True)
class Score:
    """A score holds one candidate's results as values for JSON. Lists have an item per split."""

    effective_rank: float | None
    predictions: list[list[Any]] = field(default_factory=list)
    # Each point is labels per class, the accuracy and, unless an earlier release stored it, the
    # predictions from each draw of labels.
    curves: list[list[tuple[Any, ...]]] = field(default_factory=list)

    @classmethod
    def pooled(cls, scores: Sequence["Score"]) -> "Score":
        """Join the scores of networks that were each trained for one seed or fold."""
        ranks = [score.effective_rank for score in scores if score.effective_rank is not None]
        return cls(
            float(np.mean(ranks)) if ranks else None,
            [one for score in scores for one in score.predictions],
            [one for score in scores for one in score.curves],
        )

    def on(self, splits: Sequence[Split], task: Task) -> Scores:
        return scores_of(splits, [np.array(one) for one in self.predictions], task)


def score_features(
    probes: Probes, sample: ImageSet | None, splits: Sequence[Split], start: int | None
) -> Score:
    """Probe the trained weights or, if `start` is a seed, random ones."""
    untrained = start is not None
    results = [probes.fit_and_predict(split, untrained) for split in splits]
    predictions = [result.predictions[result.layer].tolist() for result in results]
    if not isinstance(probes, FrozenProbes):
        return Score(None, predictions)
    curves = [
        [
            (count, float(np.mean(draws == split.test.labels)), draws.tolist())
            for count, draws in probes.with_fewer_labels(split, untrained, result).items()
        ]
        for split, result in zip(splits, results, strict=True)
    ]
    rank = effective_rank(probes.features(sample, start)[FEATURES]) if sample else None
    return Score(rank, predictions, curves)


def ranking(
    scores: Mapping[str, Score],
    splits: Sequence[Split],
    baselines: Mapping[str, str],
    facts: Mapping[str, dict[str, Any]],
    settings: SplitSettings,
    given: Sequence[str] = (),
    winner: str | None = None,
    key: str = "method",
) -> tuple[list[dict[str, Any]], str]:
    """Return the entries, best first, and the best of the methods and the `given` weights.

    `baselines` names the random start of each method. All other entries are references. An entry
    has its name under `key`.
    """
    task, metric = settings.make_task(), settings.metric
    measured = {name: score.on(splits, task) for name, score in scores.items() if splits}

    def merit(name: str) -> float:
        return measured[name].mean(metric) if splits else scores[name].effective_rank or 0

    order = list(scores) if winner else sorted(scores, key=merit, reverse=True)
    winner = winner or next((name for name in order if name in {*baselines, *given}), order[0])
    entries = []
    for name in order:
        entry: dict[str, Any] = {key: name, task.metric: None}
        entry["effective_rank"] = scores[name].effective_rank
        if splits:
            entry |= measured[name].summary()
            if task.has_classes:
                entry |= _curve(scores[name], splits, measured[name])
            for role, other in (("winner", winner), ("random", baselines.get(name, name))):
                if other != name:
                    gain = measured[name].gain_over(measured[other], metric)
                    entry[f"against_{role}"] = {key: other} | difference(*gain)
        entries.append(entry | {"reference": name not in baselines} | facts[name])
    return entries, winner


def _curve(score: Score, splits: Sequence[Split], with_all: Scores) -> dict[str, Any]:
    """Return the accuracy against labels per class, and the intervals of its points."""
    labels = float(np.mean([len(split.train) / len(split.train.classes) for split in splits]))
    curves = [{count: rest for count, *rest in curve} for curve in score.curves] or [{}]
    points, intervals = [], []
    for count in (n for n in curves[0] if n < labels and all(n in curve for curve in curves)):
        accuracies, *draws = zip(*(curve[count] for curve in curves), strict=False)
        scores = _over_draws(splits, draws[0]) if draws else None
        points.append([count, scores.mean("accuracy") if scores else float(np.mean(accuracies))])
        intervals += [[count, *scores.interval("accuracy")]] if scores else []
    return {
        "accuracy_by_labels_per_class": [*points, [labels, with_all.mean("accuracy")]],
        "intervals_by_labels_per_class": [*intervals, [labels, *with_all.interval("accuracy")]],
    }


def _over_draws(splits: Sequence[Split], draws: Sequence[list[list[int]]]) -> Scores:
    """Pool each split's draws of labels. They count as the repeats, unless there are seeds."""
    has_seeds = len({split.seed for split in splits}) > 1
    tests = [
        (split if has_seeds else split._replace(seed=number), np.array(predictions))
        for split, own in zip(splits, draws, strict=True)
        for number, predictions in enumerate(own)
    ]
    return scores_of([split for split, _ in tests], [found for _, found in tests])


def difference(gain: float, interval: Sequence[float]) -> dict[str, Any]:
    low, high = interval
    return {"difference": gain, "interval": [low, high], "within_noise": low <= 0 <= high}


def remarks(entry: Mapping[str, Any]) -> str:
    """Say whatever in an entry of the ranking should make its reader careful."""
    if "failed" in entry:
        return "failed"
    notes = ["reference"] if entry.get("reference") else []
    if (versus := entry.get("against_winner")) and versus["within_noise"]:
        notes.append(f"within noise of {versus.get('method', 'the best')}")
    if versus := entry.get("against_random"):
        if versus["within_noise"]:
            notes.append("within noise of its random start")
        elif versus["difference"] < 0:
            notes.append("worse than its random start")
    if entry.get("warnings"):
        notes.append("see its warnings")
    return "; ".join(notes)
