"""`compare`."""

import json
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ssl_trainers.api.entrants import Comparison, Entrants, Labels
from ssl_trainers.api.outputs import absolute, results_folder
from ssl_trainers.api.reporting import write_report
from ssl_trainers.console import log
from ssl_trainers.core.run_folder import RunFolder, Sources
from ssl_trainers.core.runtime import Runtime
from ssl_trainers.core.settings import divide, flag
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.errors import TrainingDiverged, UserError, first_few
from ssl_trainers.evaluation.contest import Score, Split, ranking
from ssl_trainers.files import PathLike, write_json
from ssl_trainers.trainers.posefix import PoseFix
from ssl_trainers.trainers.registry import METHODS, Method, find_method
from ssl_trainers.trainers.video import VideoConfig, VideoTrainer
from ssl_trainers.trainers.wsci import WSCI

DEFAULT_METHODS = ("simclr", "vicreg", "byol", "dino", "mae", "rotation")
_SUPERVISED = ("supervised", "video-supervised")
_WEAK = (
    "There are no labels, so this ranks by the effective rank of the features. That is weak "
    "evidence: it exposes collapse, but noise has a high rank too, a random network can lead, and "
    "backbones of different sizes do not compare. A few hundred labelled examples, given as "
    "--val-data, would settle it."
)


def compare(
    data: PathLike,
    out: PathLike,
    *,
    methods: Sequence[str | Method] = DEFAULT_METHODS,
    val_data: PathLike | None = None,
    labelled_data: PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train each of `methods` on `data` for the same time, and rank their features.

    `settings` are the flags of `ssl-trainers compare`, such as `minutes`. The same call carries on
    after an interruption. Writes `out`/report.html, and returns the content of `out`/results.json.
    """
    own, shared = divide(settings, Comparison, Runtime)
    comparison, runtime = Comparison.parse(own), Runtime.parse(shared)
    prepare(choose_backend(runtime.backend))  # a user's method may import Keras
    contenders = _contenders([methods] if isinstance(methods, str) else methods, comparison)
    if find_cluster().size > 1:
        raise UserError("compare runs on one machine. Start it once, outside the cluster.")
    folder = results_folder(out)
    sources = Sources(os.path.abspath(data), *map(absolute, (val_data, image_root, labelled_data)))
    is_video = issubclass(next(iter(contenders.values())), VideoTrainer)
    supervised = METHODS[_SUPERVISED[is_video]]

    @cache
    def open_data(path: str) -> ImageSet:
        config = supervised.config_class(image_size=comparison.image_size)
        options = {"image_root": sources.image_root, "cache_gb": runtime.cache_gb}
        return supervised.open_data(config, path, None, **options)

    entrants = Entrants(folder, sources, _labels(sources, open_data), comparison, runtime)
    splits = entrants.splits(open_data)
    with _holding(folder, _terms(entrants, open_data(sources.data), splits)):
        results = _contest(entrants, contenders, supervised, splits)
        write_json(folder / "results.json", results)
        write_report([folder], folder / "report.html")
    return results


def _contenders(methods: Sequence[str | Method], comparison: Comparison) -> dict[str, Method]:
    found = dict(map(find_method, methods))
    found = {name: method for name, method in found.items() if name not in _SUPERVISED}
    if not found:
        raise UserError("--methods names nothing to compare; supervised is added by itself.")
    if unfit := [name for name, method in found.items() if issubclass(method, PoseFix | WSCI)]:
        raise UserError(f"{unfit[0]} learns no features to compare. Take it out of --methods.")
    kinds = {issubclass(method, VideoTrainer) for method in found.values()}
    if len(kinds) > 1:
        raise UserError("--methods mixes methods for images and for videos. Give one kind.")
    if comparison.model:
        config_class = VideoConfig if kinds.pop() else METHODS["supervised"].config_class
        config_class.fields()["model"].parse(comparison.model)
    return found


def _labels(sources: Sources, open_data: Callable[[str], ImageSet]) -> Labels | None:
    """Which of the sets that were named teach the classifier, and which test it."""
    validation = sources.val_data
    if validation and not open_data(validation).classes:
        log.warning(f"{validation} has no labels, so nothing is tested on it.")
        validation = None
    if sources.labelled_data:
        return Labels(sources.labelled_data, validation)
    classes = set(open_data(sources.data).classes)
    if validation and not classes & set(open_data(validation).classes):
        return Labels(validation, None)
    return Labels(sources.data, validation) if validation or len(classes) > 1 else None


def _terms(entrants: Entrants, images: ImageSet, splits: Sequence[Split]) -> dict[str, Any]:
    """What the runs in a folder must share. Methods may be added, and --mode changed."""
    terms = {flag(name): value for name, value in entrants.comparison.as_dict().items()}
    del terms["--mode"]
    labels = [part.info().fingerprint for split in splits for part in split[:2]]
    return terms | {"--data": images.info().fingerprint, "the labelled sets": labels}


@contextmanager
def _holding(folder: Path, terms: dict[str, Any]) -> Iterator[None]:
    stored = folder / ".comparison.json"
    if not stored.exists() and (others := sorted(entry.name for entry in folder.glob("[!.]*"))):
        raise UserError(f"{folder} holds {first_few(others)}. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise UserError(f"Another process is writing {folder}. Give another --out.") from None
    with lock:
        has_runs = any(folder.glob("*/config.yaml"))
        earlier = json.loads(stored.read_text()) if has_runs else terms
        if changed := [name for name, value in earlier.items() if terms[name] != value]:
            raise UserError(
                f"{folder} holds a comparison that differs in {' and '.join(changed)}. Give the "
                "same command to carry it on, or another --out."
            )
        write_json(stored, terms)
        yield


def _contest(
    entrants: Entrants, contenders: dict[str, Method], supervised: Method, splits: Sequence[Split]
) -> dict[str, Any]:
    scores: dict[str, Score] = {}
    facts: dict[str, dict[str, Any]] = {}
    failed: dict[str, str] = {}
    untrained: dict[str, Score] = {}

    def was_cut_short(name: str) -> bool:
        run = RunFolder(entrants.folder / name)
        return run.exists() and not run.results_file.exists()

    # A method that took the whole process down must not do so again before the others have run.
    for number, name in enumerate(sorted(contenders, key=was_cut_short), 1):
        log.info(f"Method {number} of {len(contenders)}: {name}")
        with _surviving(name, failed):
            entrants.train(name, contenders[name])
            score, known = entrants.score(name), entrants.facts([name])
            untrained[name] = entrants.score(name, untrained=True)
            scores[name], facts[name] = score, known
    if not scores:
        reasons = " ".join(f"{name}: {reason}" for name, reason in failed.items())
        raise UserError(f"Every method failed. {reasons}")
    baselines = _random_starts(entrants, [name for name in contenders if name in scores])
    for name, start in baselines.items():
        scores[start], facts[start] = untrained[name], {"model": facts[name]["model"]}
    if splits:
        log.info("The supervised reference")
        with _surviving("supervised", failed):
            names = entrants.train_supervised(supervised, splits)
            folds = zip(names, splits, strict=True)
            pooled = Score.pooled([entrants.score(name, fold=split.fold) for name, split in folds])
            scores["supervised"], facts["supervised"] = pooled, entrants.facts(names)

    entries = ranking(scores, baselines, facts)
    winner = next(entry["method"] for entry in entries if not entry["reference"])
    return {
        "ranking": entries,
        "ranked_by": "accuracy" if splits else "effective_rank",
        "protocol": _protocol(entrants.comparison, splits),
        "winner": winner,
        "command": entrants.longer_command(winner),
        "failed": failed,
        "settings": entrants.comparison.as_dict(),
    }


@contextmanager
def _surviving(name: str, failed: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever a method raises; an interruption is not among these
        is_plain = isinstance(error, UserError | TrainingDiverged)
        failed[name] = str(error) if is_plain else f"{type(error).__name__}: {error}"
        log.warning(f"{name} failed, and is left out. {failed[name]}")


def _random_starts(entrants: Entrants, methods: Sequence[str]) -> dict[str, str]:
    """By method: `random` for the commonest network, and for another, after its first method."""
    networks = {name: entrants.network(name) for name in methods}
    starts = {network: f"random-{name}" for name, network in reversed(networks.items())}
    starts[statistics.mode(networks.values())] = "random"
    return {name: starts[network] for name, network in networks.items()}


def _protocol(comparison: Comparison, splits: Sequence[Split]) -> str:
    if not splits:
        return _WEAK
    known, _, fold = splits[0]
    tested = f"{sum(len(split.tested) for split in splits):,} {known.noun}"
    return (
        f"A {'kNN' if comparison.mode == 'knn' else 'linear'} classifier on frozen features, from "
        f"{len(known):,} labels, tested on {tested}{' by cross-validation' if fold else ''}. "
        "Intervals are 95%, over the tested examples; another --seed would add noise of its own."
    )
