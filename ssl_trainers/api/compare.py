"""`compare`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ssl_trainers.api.outputs import results_folder
from ssl_trainers.api.report import write_report
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide, flag
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.compare.entrants import Comparison, Entrants, Labels
from ssl_trainers.evaluation.compare.rounds import Contest
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.ledger import note_test_use
from ssl_trainers.evaluators.probes.classifiers import ENOUGH_HELD_OUT
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.trainers.registry import METHODS, Method, find_method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike, absolute, write_json
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.memo import memoised

DEFAULT_METHODS = ("simclr", "vicreg", "byol", "dino", "mae", "rotation")
_MAY_CHANGE = ("mode", "learning_rates", "finetune_steps")
_SUPERVISED = ("supervised", "video-supervised")


def compare(
    data: Data,
    out: PathLike,
    *,
    methods: Sequence[str | Method] = DEFAULT_METHODS,
    val_data: Data = None,
    labelled_data: Data = None,
    test_data: Data = None,
    image_root: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train each of `methods` on `data` for the same time, and rank their features.

    A name with a slash is ranked as it is: weights on Hugging Face, or a run.
    `settings` are the flags of `ssl-trainers compare`, such as `minutes`. The same call carries on
    after an interruption. Writes `out`/report.html, and returns the content of `out`/results.json.
    """
    own, reading, shared = divide(settings, Comparison, ImageSettings, Runtime)
    comparison, runtime = Comparison.parse(own), Runtime.parse(shared)
    prepare(choose_backend(runtime.backend))  # a user's method may import Keras
    named = [methods] if isinstance(methods, str) else list(methods)
    given = [name for name in named if isinstance(name, str) and "/" in name]
    contenders = _contenders([name for name in named if name not in given], comparison, given)
    if find_cluster().size > 1:
        raise UserError("compare runs on one machine. Start it once, outside the cluster.")
    folder = results_folder(out, "compare", [data, val_data, labelled_data, test_data, image_root])
    paths = [as_source(one, reading) for one in (data, val_data, labelled_data, test_data)]
    sources = Sources(paths[0], paths[1], absolute(image_root), paths[2])
    is_video = any(method.data_spec_class.kind == "videos" for method in contenders.values())
    supervised = METHODS[_SUPERVISED[is_video]]
    config = supervised.config_class.parse(reading | {"image_size": comparison.image_size})
    options = {"image_root": sources.image_root, "cache_gb": runtime.cache_gb}
    images = supervised.data_spec(config).open(sources.data, None, **options)

    @cache
    def open_data(path: str) -> ImageSet:
        alike = config.with_reading_of(images.reading)
        return (
            images
            if path == sources.data
            else supervised.data_spec(alike).open(path, images.info(), **options)
        )

    labels = _labels(sources, paths[3], open_data)
    if comparison.protocol.trains_a_network and not labels:
        raise UserError("--mode finetune needs labels. Give --labelled-data.")
    entrants = Entrants(folder, sources, labels, comparison, reading, runtime)
    sets = entrants.sets(open_data)
    warnings = sets.warn_of_leaks(images) if sets else []
    splits = sets.splits(ENOUGH_HELD_OUT) if sets else []
    warnings += sets.warn_of_untested(splits) if sets else []
    with _holding(folder, _terms(entrants, images, splits)):
        contest = Contest(entrants, contenders, given, supervised)
        results = contest.ranked(splits)
        if sets and sets.test:
            log.info(
                f"Every choice is made. Now {results['winner']} and the references are tested:"
            )
            choices = content_key(methods=sorted(contenders), given=given, settings=comparison)
            former = former_key(sorted(contenders), given, FormerRepr(comparison, "Comparison"))
            warnings += note_test_use(folder, sets.test, choices, former)
            results["test"] = contest.tested(results["winner"], sets.whole(sets.test))
        write_json(folder / "results.json", results := results | {"warnings": warnings})
        write_report([folder], folder / "report.html")
    return results


def _contenders(
    methods: Sequence[str | Method], comparison: Comparison, given: Sequence[str]
) -> dict[str, Method]:
    found = dict(map(find_method, methods))
    found = {name: method for name, method in found.items() if name not in _SUPERVISED}
    if not (found or given):
        raise UserError("--methods names nothing to compare; supervised is added by itself.")
    if unfit := [name for name, method in found.items() if not method.learns_features]:
        raise UserError(f"{unfit[0]} learns no features to compare. Take it out of --methods.")
    kinds = {method.data_spec_class.kind == "videos" for method in found.values()}
    if len(kinds) > 1:
        raise UserError("--methods mixes methods for images and for videos. Give one kind.")
    if comparison.model:
        config_class = METHODS[_SUPERVISED[any(kinds)]].config_class
        config_class.fields()["model"].parse(comparison.model)
    return found


def _labels(
    sources: Sources, test: str | None, open_data: Callable[[str], ImageSet]
) -> Labels | None:
    """Which of the sets that were named teach the classifier, and which test it."""
    validation = sources.val_data
    if validation and not open_data(validation).classes:
        log.warning(f"{validation} has no labels, so nothing is tested on it.")
        validation = None
    if sources.labelled_data:
        return Labels(sources.labelled_data, validation, test)
    classes = set(open_data(sources.data).classes)
    if validation and not classes & set(open_data(validation).classes):
        return Labels(validation, None, test)
    return (
        Labels(sources.data, validation, test) if validation or test or len(classes) > 1 else None
    )


def _terms(entrants: Entrants, images: ImageSet, splits: Sequence[Split]) -> dict[str, Any]:
    """What the runs in a folder must share. Methods may be added, and --mode changed."""
    settings = entrants.comparison.as_dict() | ImageSettings.parse(entrants.reading).as_dict()
    terms = {flag(name): value for name, value in settings.items() if name not in _MAY_CHANGE}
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
        earlier = memoised(stored, lambda: terms) if has_runs else terms
        if changed := [name for name, value in earlier.items() if terms[name] != value]:
            raise UserError(
                f"{folder} holds a comparison that differs in {' and '.join(changed)}. Give the "
                "same command to carry it on, or another --out."
            )
        write_json(stored, terms)
        yield
