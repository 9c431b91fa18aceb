"""`compare` ranks every method and reference on the validation set, then tests the winner."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ssl_trainers.evaluation.compare.candidates import Candidates
from ssl_trainers.evaluation.compare.ranking import Score, ranking
from ssl_trainers.evaluation.compare.scoring import Scoring, reason_for, untrained_facts
from ssl_trainers.evaluators.probes.splits import Split, described
from ssl_trainers.trainers.registry import Method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

_CLASSIFIERS = {
    "knn": "A kNN classifier on frozen features",
    "linear": "A linear classifier on frozen features",
    "finetune": "Fine-tuning, at a rate chosen for each start",
}
_WEAK = (
    "There are no labels, so this ranks by the effective rank of the features. That is weak "
    "evidence: it exposes collapse, but noise has a high rank too, a random network can lead, and "
    "backbones of different sizes do not compare. A few hundred labelled examples, given as "
    "--val-data, would settle it."
)


@dataclass
class Leaderboard:
    candidates: Candidates
    methods: dict[str, Method]
    given: Sequence[str]  # weights that are ranked as they are
    supervised: Method
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    baselines: dict[str, str] = field(default_factory=dict)  # by method
    failed: dict[str, str] = field(default_factory=dict)

    def rank(self, splits: Sequence[Split]) -> dict[str, Any]:
        """Train and score every candidate, and return the entries of results.json."""
        candidates, comparison = self.candidates, self.candidates.comparison
        scores: dict[str, Score] = {}
        untrained: dict[str, Score] = {}
        # A method that took the whole process down must not do so again before the others have run.
        for number, name in enumerate(sorted(self.methods, key=candidates.was_cut_short), 1):
            log.info(f"Method {number} of {len(self.methods)}: {name}")
            with self._recording_failure(name):
                self.facts[name] = candidates.facts(candidates.train(name, self.methods[name]))
                untrained[name] = candidates.score_seeds(name, splits, untrained=True)
                scores[name] = candidates.score_seeds(name, splits)
        self.baselines = candidates.random_starts([name for name in self.methods if name in scores])
        for name, start in self.baselines.items():
            scores[start], self.facts[start] = untrained[name], untrained_facts(self.facts[name])
        scores |= self._references(splits, self.given)
        if not (self.baselines or scores.keys() & set(self.given)):
            reasons = " ".join(f"{name}: {reason}" for name, reason in self.failed.items())
            raise UserError(f"Every method failed. {reasons}")

        entries, winner = ranking(
            scores, splits, self.baselines, self.facts, comparison, self.given
        )
        advice, command = self._advice(entries[0]["method"], winner)
        return {
            "ranking": entries,
            "metric": comparison.make_task().metric,
            "ranked_by": comparison.metric if splits else "effective_rank",
            "protocol": protocol_in_words(comparison, splits),
            "winner": winner,
            "advice": advice,
            "command": command,
            "failed": self.failed,
            "settings": comparison.as_dict(),
        }

    def test(self, winner: str, splits: Sequence[Split]) -> dict[str, Any]:
        """Test only the winner and the references, so that nobody can choose by these figures."""
        scores, baselines, comparison = {}, {}, self.candidates.comparison
        if start := self.baselines.get(winner):
            baselines[winner], score = start, self.candidates.score_seeds
            scores = {winner: score(winner, splits), start: score(winner, splits, True)}
        scores |= self._references(splits, [name for name in self.given if name not in self.failed])
        entries, _ = ranking(scores, splits, baselines, self.facts, comparison, winner=winner)
        metric, protocol = comparison.make_task().metric, protocol_in_words(comparison, splits)
        return {"ranking": entries, "metric": metric, "protocol": protocol, "winner": winner}

    def _advice(self, best: str, winner: str) -> tuple[str, str]:
        """Return a sentence about the best row, and the command that it introduces."""
        candidates = self.candidates
        if best == "supervised":
            advice = "Training on the labels alone ranks first. To do that"
            return advice, candidates.supervised_command(self.supervised)
        if winner in self.given:
            action, command = "To use {}", candidates.command_to_use(winner)
        else:
            action, command = "To train {} for longer", candidates.longer_command(winner)
        if best != winner:
            advice = "The untrained network did best, so nothing has helped yet."
            return f"{advice} {action.format(winner)}", command
        return f"{winner} did best. {action.format('it')}", command

    def _references(self, splits: Sequence[Split], given: Sequence[str]) -> dict[str, Score]:
        candidates, scores = self.candidates, {}
        for name in given:
            with self._recording_failure(name):
                self.facts[name] = candidates.source(name).record.network
                scores[name] = candidates.score(name, splits)
        # Fine-tuning a random start is supervised training already.
        if splits and self.baselines and candidates.comparison.mode != "finetune":
            log.info("The supervised reference")
            with self._recording_failure("supervised"):
                names = candidates.train_supervised(self.supervised, splits)
                each = [
                    candidates.score(n, [split]) for n, split in zip(names, splits, strict=True)
                ]
                self.facts["supervised"] = candidates.facts(names)
                scores["supervised"] = replace(Score.pooled(each), curves=[])  # it saw all labels
        return scores

    @contextmanager
    def _recording_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever a method raises; an interruption is not among these
            self.failed[name] = reason_for(error)
            log.warning(f"{name} failed, and is left out. {self.failed[name]}")


def protocol_in_words(comparison: Scoring, splits: Sequence[Split]) -> str:
    if not splits:
        return _WEAK
    units = "examples" if splits[0].test.groups is None else "groups"
    covered = (
        "; another --seed would add noise of its own"
        if comparison.repeats == 1
        else " and the seeds"
    )
    return (
        f"{_CLASSIFIERS[comparison.mode]}, {described(splits, comparison)}. "
        f"Intervals are 95%, over the tested {units}{covered}."
        + " The order is that of balanced accuracy."
        * comparison.class_weights
    )
