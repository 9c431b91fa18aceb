"""The contents of a report are read from folders of results, without building a network."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.logs.diagnosis import RANK_TAG
from ssl_trainers.core.state.run_folder import Record, RunFolder
from ssl_trainers.datasets.sources.own_outputs import command_of
from ssl_trainers.evaluators.features import BY_LABELS_PREFIX, PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.metrics.intervals import exact_interval
from ssl_trainers.report.captions import Caption, told_apart
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import json_in

Estimate = tuple[float, float, float]  # a value, and the ends of its interval


def estimate(results: Mapping[str, Any], key: str) -> Estimate:
    low, high = results[f"{key}_interval"]
    return results[key], low, high


def metric_of(results: Mapping[str, Any]) -> str:
    """Return the key of the headline figure. The first release knew only one."""
    return results.get("metric", "accuracy")


def probe_interval(accuracy: float, tested: int | None) -> list[float]:
    """Return the interval of an accuracy that a run logged, if it logged a count too."""
    return exact_interval(accuracy * tested, tested) if tested else []


@dataclass(frozen=True)
class Run:
    name: str
    record: Record
    lines: list[dict[str, Any]]
    warnings: list[str]
    montages: dict[str, bytes]  # the newest of each kind, as PNG
    folder: Path

    def series(self, tag: str, against: str = "step") -> list[tuple[float, float]]:
        return [(line[against], line[tag]) for line in self.lines if tag in line]

    def latest(self, tag: str) -> Any:
        return next((line[tag] for line in reversed(self.lines) if tag in line), None)


class Ranking(NamedTuple):
    title: str
    results: dict[str, Any]  # as `compare` writes them
    prefix: str = ""  # keeps its methods apart from those of other rankings
    is_test: bool = False


@dataclass
class Contents:
    rankings: list[Ranking] = field(default_factory=list)
    sweeps: dict[str, dict[str, Any]] = field(default_factory=dict)
    transfers: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: dict[str, Path] = field(default_factory=dict)  # the plots of transfers that have one
    runs: list[Run] = field(default_factory=list)
    fits: list[tuple[Run, dict[str, Any]]] = field(default_factory=list)  # with their results
    named: list[Run] = field(default_factory=list)  # the runs and fits outside any comparison

    @property
    def transfers_by_metric(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Transfers of one task share a table and a plot."""
        grouped: dict[str, dict[str, dict[str, Any]]] = {}
        for name, results in self.transfers.items():
            grouped.setdefault(metric_of(results), {})[name] = results
        return grouped

    @cached_property
    def captions(self) -> dict[str, Caption]:
        """Caption the entries of all rankings, under their names with the rankings' prefixes."""
        records, found = {run.name: run.record for run in self.runs}, {}
        for ranking in (one for one in self.rankings if not one.is_test):
            for entry in ranking.results["ranking"]:
                name, network = ranking.prefix + entry["method"], {"trained_by": entry["method"]}
                record = records.get(name)
                network |= (record.network if record else {}) | entry
                settings = record.settings | {"data": record.sources.data} if record else {}
                found[name] = Caption.of(network, settings=_without_folders(settings), folder=name)
        return told_apart(found)

    @cached_property
    def transfer_captions(self) -> dict[str, Caption]:
        return told_apart({name: _caption(name, one) for name, one in self.transfers.items()})


def gather(folders: Sequence[Path]) -> Contents:
    contents, alone = Contents(), []
    names = _names(folders)
    for folder, name in names.items():
        results = _results(folder)
        if command_of(results) == "sweep":
            contents.sweeps[name], best = results, results["winner"]
            contents.runs.append(_read_run(folder / best, f"{name}/{best}"))
            continue
        if "ranking" in results:
            prefix = f"{name}/" if len(names) > 1 else ""
            contents.rankings.append(Ranking(name, results, prefix))
            if "test" in results:
                contents.rankings.append(
                    Ranking(f"{name}, test set", results["test"], prefix, True)
                )
            contents.runs += [
                _read_run(folder / entry["runs"][0], prefix + entry["method"])
                for entry in results["ranking"]
                if "runs" in entry
            ]
            continue
        if "ingredients" in results:
            contents.fits.append((_read_run(folder, name), results))
            continue
        if is_transfer := command_of(results) == "transfer":
            contents.transfers[name] = results
            if "test" in results:
                tested = results | {"warnings": [], "is_test": True} | results["test"]
                contents.transfers[f"{name}, test set"] = tested
            if metric_of(results) != "accuracy" and (plot := folder / "errors.png").is_file():
                contents.errors[name] = plot
        # Beside the results of a probe, a config.yaml describes no training.
        is_probe = is_transfer and results["protocol"]["mode"] != "finetune"
        if RunFolder(folder).exists() and not is_probe:
            alone.append(_read_run(folder, name))
        elif not is_transfer:
            problem = "holds no results" if folder.exists() else "does not exist"
            raise UserError(
                f"{folder} {problem}. Name what train, transfer, compare or sweep wrote."
            )
    if alone:
        contents.rankings.append(Ranking("Runs", _ranked_by_monitors(alone)))
        contents.runs += alone
    contents.named += [*(run for run, _ in contents.fits), *alone]
    return contents


def _caption(name: str, transfer: Mapping[str, Any]) -> Caption:
    network = transfer.get("network") or {"trained_by": transfer["run"]}
    if "network" not in transfer:  # An earlier release wrote it, and only the run can tell.
        with suppress(UserError):
            network = RunFolder(transfer["run"]).read().network
    protocol, is_test = transfer["protocol"], "is_test" in transfer
    note = f"{protocol['mode']}, {transfer['training_images']:,} labels" + ", test set" * is_test
    settings = protocol | {"run": transfer["run"], "step": transfer.get("checkpoint_step")}
    folder = name.removesuffix(", test set" * is_test)
    return Caption.of(network, note=note, settings=_without_folders(settings), folder=folder)


def _without_folders(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value
        for name, value in settings.items()
    }


def _names(folders: Sequence[Path]) -> dict[Path, str]:
    """Name each folder by the shortest end of its path that tells it from the others."""
    paths = list(dict.fromkeys(Path(os.path.abspath(folder)) for folder in folders))
    root = os.path.commonpath([path.parent for path in paths])
    return {path: path.relative_to(root).as_posix() for path in paths}


def _results(folder: Path) -> dict[str, Any]:
    path = folder / "results.json"
    if isinstance(results := json_in(path), dict):
        return results
    if path.exists() and not RunFolder(folder).exists():  # a run still has its curves to show
        raise UserError(f"{path} is not valid JSON, or cannot be read. Repeat what wrote it.")
    return {}


def _read_run(path: Path, name: str) -> Run:
    run = RunFolder(path)
    pictures = sorted(run.images.glob("*-*.png"), key=lambda file: (len(file.name), file.name))
    montages = {file.stem.rpartition("-")[0]: file for file in pictures}
    warnings = [*run.warn_if_unfinished(), *run.results().get("warnings", [])]
    contents = {kind: file.read_bytes() for kind, file in sorted(montages.items())}
    return Run(name, run.read(), run.metrics(), warnings, contents, path)


def _ranked_by_monitors(runs: Sequence[Run]) -> dict[str, Any]:
    entries = sorted(
        map(_entry, runs),
        key=lambda e: (e["accuracy"] or 0, e["effective_rank"] or 0),
        reverse=True,
    )
    probed = [run for run in runs if run.latest(PROBE_TAG) is not None]
    protocol = "By the kNN probe that each run logged last, with 95% intervals. "
    if len(probed) < len(runs):
        protocol = protocol * bool(probed) + (
            "Runs without --val-data are ordered by the effective rank of their features, which "
            "exposes collapse, but is weak evidence of use. "
        )
    if len({(run.record.sources, run.latest(PROBE_SIZE_TAG)) for run in probed}) > 1:
        protocol += "These runs were probed on different images, so their figures may not compare. "
    best = entries[0]
    for entry in entries[1:]:
        if entry["accuracy"] is not None:  # no paired test is possible, so overlap must do
            overlaps = entry["accuracy_interval"][1] >= best["accuracy_interval"][0]
            entry["against_winner"] = {"method": best["method"], "within_noise": overlaps}
    return {"ranking": entries, "protocol": protocol.strip()}


def _entry(run: Run) -> dict[str, Any]:
    accuracy, tested = run.latest(PROBE_TAG), run.latest(PROBE_SIZE_TAG)
    last = run.lines[-1] if run.lines else {}
    curve = [
        (int(tag.removeprefix(BY_LABELS_PREFIX)), value)
        for tag, value in last.items()
        if tag.startswith(BY_LABELS_PREFIX)
    ]
    return {
        "method": run.name,
        **run.record.network,
        "accuracy": accuracy,
        "accuracy_interval": probe_interval(accuracy, tested),
        "accuracy_by_labels_per_class": curve,
        "intervals_by_labels_per_class": [(n, *probe_interval(y, tested)) for n, y in curve],
        "effective_rank": run.latest(RANK_TAG),
        "steps": last.get("step", 0),
        "seconds": last.get("seconds", 0),
        "warnings": run.warnings,
    }
