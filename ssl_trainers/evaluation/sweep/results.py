"""A sweep's trials are ranked on the validation set, and only the winner is tested."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.compare.leaderboard import protocol_in_words
from ssl_trainers.evaluation.compare.ranking import Score, ranking
from ssl_trainers.evaluation.compare.scoring import LONGER, command_line, untrained_facts
from ssl_trainers.evaluation.sweep.effects import effect_of, summary
from ssl_trainers.evaluation.sweep.space import Trial, described, folder_name
from ssl_trainers.evaluation.sweep.trials import Trials
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.metrics.intervals import over_seeds
from ssl_trainers.utils.errors import UserError

_RANK = "effective_rank"


def ranked(trials: Trials, listed: Sequence[Trial], failed: Mapping[str, str]) -> dict[str, Any]:
    """Return the entries of results.json. `failed` has the reasons, by the trials' names."""
    sweep, splits = trials.comparison, trials.splits
    named = {folder_name(trial): trial for trial in listed}
    finished = {name: trial for name, trial in named.items() if name not in failed}
    if not finished:
        raise UserError(f"Every trial failed. The first: {failed[next(iter(named))]}")
    results, scores = _table(trials, finished, splits)
    task, metric, winner = sweep.make_task(), results["ranked_by"], results["winner"]
    if splits:
        estimates = {name: scores[name].on(splits, task).estimates[metric] for name in finished}
    else:
        estimates = {name: over_seeds(_ranks(trials, name)) for name in finished}
        for entry in results["ranking"]:
            entry |= summary(estimates[entry["trial"]], _RANK)
    results["ranking"] += [
        {"trial": name, "settings": trial, task.metric: None, metric: None, "failed": failed[name]}
        for name, trial in named.items()
        if name in failed
    ]
    effects = [
        effect_of(varied, listed, estimates, metric, not trials.is_search)
        for varied in trials.space.settings
    ]
    if not splits and sweep.repeats == 1:  # Nothing then shows how far the figures may be out.
        for row in (*results["ranking"], *(row for one in effects for row in one["values"])):
            row.pop(f"{_RANK}_interval", None)
            row.pop("against_first", None)
    run = RunFolder(trials.folder / winner)
    longer = {"out": trials.folder / f"{winner}-longer", "steps": LONGER * run.results()["step"]}
    is_beaten = any(one[metric] > results["ranking"][0][metric] for one in results["references"])
    doubt = ", but an untrained network did better" * is_beaten
    return results | {
        "effects": effects,
        "advice": f"{described(named[winner])} did best{doubt}. To train it for longer",
        "command": command_line("train", run.read().method, {"config": run.config_file} | longer),
        "failed": {name: failed[name] for name in named if name in failed},
        "settings": sweep.as_dict(),
    }


def tested(trials: Trials, best: Mapping[str, Any], splits: Sequence[Split]) -> dict[str, Any]:
    """Test only the `best` entry and its random start, so that nobody can choose by the figures."""
    return _table(trials, {best["trial"]: best["settings"]}, splits)[0]


def _table(
    trials: Trials, named: Mapping[str, Trial], splits: Sequence[Split]
) -> tuple[dict[str, Any], dict[str, Score]]:
    """Rank these trials, each beside the random start of its network."""

    def score(name: str, untrained: bool = False) -> Score:
        return replace(trials.score_seeds(name, splits, untrained), curves=[])

    sweep, starts = trials.comparison, trials.random_starts(list(named))
    scores = {name: score(name) for name in named}
    facts = {
        name: trials.facts([trials.run_name(name, seed) for seed in sweep.seeds]) for name in named
    }
    for name, start in starts.items():
        facts[name]["random_start"] = start
        if start not in scores:
            scores[start], facts[start] = score(name, untrained=True), untrained_facts(facts[name])
    entries, winner = ranking(scores, splits, starts, facts, sweep, key="trial")
    entries = [
        {"trial": entry["trial"], "settings": named.get(entry["trial"], {})}
        | {key: value for key, value in entry.items() if not key.endswith("_by_labels_per_class")}
        for entry in entries
    ]
    return {
        "method": RunFolder(trials.folder / winner).read().method,
        "ranking": [entry for entry in entries if not entry["reference"]],
        "references": [entry for entry in entries if entry["reference"]],
        "metric": sweep.make_task().metric,
        "ranked_by": sweep.metric if splits else _RANK,
        "protocol": protocol_in_words(sweep, splits),
        "winner": winner,
    }, scores


def _ranks(trials: Trials, name: str) -> list[float]:
    runs = (trials.run_name(name, seed) for seed in trials.comparison.seeds)
    return [trials.score(run, []).effective_rank or 0 for run in runs]
