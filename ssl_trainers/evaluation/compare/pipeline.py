"""`compare` checks the methods, opens the labelled sets, and ranks the runs in one folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.evaluation.compare.candidates import Candidates, Comparison
from ssl_trainers.evaluation.compare.leaderboard import Leaderboard
from ssl_trainers.evaluation.compare.sets import LEAK, SUPERVISED, open_sets, supervised_for
from ssl_trainers.evaluation.compare.terms import make_folder, require_same_terms, shared_terms
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.reuse import warn_of_reuse
from ssl_trainers.trainers.distill.taught import TaughtConfig
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.locks import acquire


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
    supervised = supervised_for(methods.values())
    opened = open_sets(
        supervised, sources, test_data, comparison, reading, runtime, comparison.image_size
    )
    images, labels, sets, splits, warnings = opened
    if leaks := [name for name, method in methods.items() if opened.would_leak_to(method)]:
        warnings.append(f"{leaks[0]} {LEAK}")
        log.warning(warnings[-1])
    candidates = Candidates(folder, sources, labels, comparison, reading, runtime)
    settings = comparison.as_dict() | ImageSettings.parse(reading).as_dict()
    with _locked(folder, shared_terms(settings, images, splits)):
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
    found = {name: method for name, method in found.items() if name not in SUPERVISED}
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
        config_class = supervised_for(found.values()).config_class
        config_class.fields()["model"].parse(comparison.model)
    return found


@contextmanager
def _locked(folder: Path, shared: dict[str, Any]) -> Iterator[None]:
    """Lock the folder, and refuse it if its runs were made with other `shared` settings."""
    stored = folder / ".comparison.json"
    make_folder(stored)
    try:
        lock = acquire(folder / ".lock", wait=False)
    except Timeout:
        raise UserError(f"Another process is writing {folder}. Give another --out.") from None
    with lock:
        if any(folder.glob("*/config.yaml")):
            require_same_terms(stored, shared, "comparison")
        write_json(stored, shared)
        yield
