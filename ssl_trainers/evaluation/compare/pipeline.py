"""`compare` checks the methods, opens the labelled sets, and ranks the runs in one folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from filelock import Timeout

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import flag
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.evaluation.compare.candidates import Candidates, Comparison, Labels
from ssl_trainers.evaluation.compare.leaderboard import Leaderboard
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.reuse import warn_of_reuse
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classifiers import ENOUGH_HELD_OUT
from ssl_trainers.trainers.distill.taught import TaughtConfig
from ssl_trainers.trainers.registry import METHODS, Method, find_method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.locks import acquire
from ssl_trainers.utils.memo import memoised

_MAY_CHANGE = ("mode", "learning_rates", "finetune_steps")
_SUPERVISED = ("supervised", "video-supervised")


@contextmanager
def compared(
    methods: dict[str, Method],
    given: Sequence[str],
    sources: Sources,
    test_data: str | None,
    folder: Path,
    comparison: Comparison,
    reading: dict[str, Any],
    runtime: Runtime,
) -> Iterator[dict[str, Any]]:
    """Rank `methods` and the `given` weights, and yield the results while `folder` is locked."""
    is_video = any(method.data_spec_class.kind == "videos" for method in methods.values())
    supervised = METHODS[_SUPERVISED[is_video]]
    config = supervised.config_class.parse(reading | {"image_size": comparison.image_size})
    options = {"image_root": sources.image_root, "cache_gb": runtime.cache_gb}
    task = comparison.protocol.make_task()
    if is_video and not task.has_classes:
        raise UserError("compare ranks methods for videos by classes. Give --task classes.")
    spec = replace(supervised.data_spec(config), opening=task.opening)
    images = spec.open(sources.data, None, **options)

    @cache
    def open_data(path: str) -> ImageSet:
        alike = replace(spec, config=config.with_reading_of(images.reading))
        return images if path == sources.data else alike.open(path, images.info(), **options)

    labels = _labels(sources, test_data, open_data, task)
    if comparison.protocol.trains_a_network and not labels:
        raise UserError("--mode finetune needs labels. Give --labelled-data.")
    candidates = Candidates(folder, sources, labels, comparison, reading, runtime)
    sets = candidates.sets(open_data)
    warnings = sets.warn_of_leaks(images) if sets else []
    splits = sets.splits(ENOUGH_HELD_OUT) if sets else []
    warnings += sets.warn_of_untested(splits) if sets else []
    with _locked(folder, _shared_settings(candidates, images, splits)):
        leaderboard = Leaderboard(candidates, methods, given, supervised)
        results = leaderboard.rank(splits)
        if sets and sets.test:
            log.info(
                f"Every choice is made. Now {results['winner']} and the references are tested:"
            )
            choices = content_key(methods=sorted(methods), given=given, settings=comparison)
            former = former_key(sorted(methods), given, FormerRepr(comparison, "Comparison"))
            warnings += warn_of_reuse(folder, sets.test, choices, former)
            results["test"] = leaderboard.test(results["winner"], sets.whole(sets.test))
        write_json(folder / "results.json", results := results | {"warnings": warnings})
        yield results


def methods_to_train(
    methods: Sequence[str | Method], comparison: Comparison, given: Sequence[str]
) -> dict[str, Method]:
    found = dict(map(find_method, methods))
    found = {name: method for name, method in found.items() if name not in _SUPERVISED}
    if not (found or given):
        raise UserError("--methods names nothing to compare; supervised is added by itself.")
    if unfit := [name for name, method in found.items() if not method.learns_features]:
        raise UserError(f"{unfit[0]} learns no features to compare. Take it out of --methods.")
    if students := [
        name for name, one in found.items() if issubclass(one.config_class, TaughtConfig)
    ]:
        raise UserError(
            f"{students[0]} needs a --teacher. Train it, and name its run in --methods."
        )
    kinds = {method.data_spec_class.kind == "videos" for method in found.values()}
    if len(kinds) > 1:
        raise UserError("--methods mixes methods for images and for videos. Give one kind.")
    if comparison.model:
        config_class = METHODS[_SUPERVISED[any(kinds)]].config_class
        config_class.fields()["model"].parse(comparison.model)
    return found


def _labels(
    sources: Sources, test: str | None, open_data: Callable[[str], ImageSet], task: Task
) -> Labels | None:
    """Decide which of the named sets train the classifier, and which test it."""

    def targets_of(path: str) -> set[str]:
        """Return the classes, or else what stands for any target."""
        images = open_data(path)
        if images.classes or not images.listing:
            return set(images.classes)
        with suppress(UserError):  # If this set must have targets, it is refused later.
            return set(task.listed_labels(path, images.listing)) - {NO_CLASS}
        return set()

    validation = sources.val_data
    if validation and task.has_classes and not targets_of(validation):
        log.warning(f"{validation} has no labels, so nothing is tested on it.")
        validation = None
    if sources.labelled_data:
        return Labels(sources.labelled_data, validation, test)
    own = targets_of(sources.data)
    if validation and not own & targets_of(validation):
        return Labels(validation, None, test)
    is_labelled = validation or test or len(own) > 1 or not task.has_classes
    return Labels(sources.data, validation, test) if is_labelled else None


def _shared_settings(
    candidates: Candidates, images: ImageSet, splits: Sequence[Split]
) -> dict[str, Any]:
    """Return what a folder's runs must share. Methods may be added, and --mode changed."""
    settings = candidates.comparison.as_dict() | ImageSettings.parse(candidates.reading).as_dict()
    shared = {flag(name): value for name, value in settings.items() if name not in _MAY_CHANGE}
    labels = [part.info().fingerprint for split in splits for part in split[:2]]
    return shared | {"--data": images.info().fingerprint, "the labelled sets": labels}


@contextmanager
def _locked(folder: Path, shared: dict[str, Any]) -> Iterator[None]:
    """Lock the folder, and refuse it if its runs were made with other `shared` settings."""
    stored = folder / ".comparison.json"
    if not stored.exists() and (others := sorted(entry.name for entry in folder.glob("[!.]*"))):
        raise UserError(f"{folder} holds {first_few(others)}. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = acquire(folder / ".lock", wait=False)
    except Timeout:
        raise UserError(f"Another process is writing {folder}. Give another --out.") from None
    with lock:
        has_runs = any(folder.glob("*/config.yaml"))
        earlier = memoised(stored, lambda: shared) if has_runs else shared
        if changed := [name for name, value in earlier.items() if shared[name] != value]:
            raise UserError(
                f"{folder} holds a comparison that differs in {' and '.join(changed)}. Give the "
                "same command to carry it on, or another --out."
            )
        write_json(stored, shared)
        yield
