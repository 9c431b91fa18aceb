"""`suggest` starts from encoders alone, or from a model that `fit` made."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sources.archive import find_archive
from ssl_trainers.evaluation.curation.descriptions import Describer, Encoders
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.evaluation.fit.encoders import measurement_settings
from ssl_trainers.evaluation.fit.sets import pool_size
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.registry import TaskSettings, with_inferred_task
from ssl_trainers.utils.console import log

_FEWEST_CANDIDATES = 1000


class StartingPoint(NamedTuple):
    pool: str
    labelled: list[str]  # sources
    task: Task
    reader: Reader
    describer_for: Callable[[ImageSet], Describer]
    sampled: int  # images of the pool that `fit` reads
    candidates: int  # of those


def from_scratch(
    names: Sequence[str],
    pool: str,
    labelled: list[str],
    image_root: str | None,
    reading: dict[str, Any],
    compute: Compute,
) -> StartingPoint:
    encoders, sampled = Encoders.open(names, "suggest"), pool_size(FitSettings.minutes)
    options = ImageSettings.parse(measurement_settings(encoders.given) | reading).reading
    task = TaskSettings.parse(with_inferred_task({}, labelled[0]) if labelled else {}).make_task()
    reader = Reader(options, image_root, compute.cache_gb)
    describer_for = partial(Describer.of_encoders, encoders, compute=compute)
    return StartingPoint(pool, labelled, task, reader, describer_for, sampled, sampled)


def after_fit(
    run: RunFolder,
    pool: str,
    labelled: list[str],
    image_root: str | None,
    reading: dict[str, Any],
    compute: Compute,
) -> StartingPoint:
    """The candidates are those that the run has encoded, unless they are few."""
    record, results, own = run.read(), run.results(), []
    for source in results.get("labelled_data", [record.sources.data]):
        if source == pool and os.path.isdir(pool):
            log.warning(
                f"{run.path} learned from {pool} itself, so its labels may be offered again."
            )
        elif _is_gone(source):
            log.warning(
                f"{source}, which {run.path} learned from, is gone. Give it as --labelled-data."
            )
        else:
            own.append(source)
    task = TaskSettings.parse({name: record.settings[name] for name in TaskSettings.fields()})
    reader = Reader.of_run(record, reading, compute.cache_gb)
    reader.image_root = image_root or reader.image_root
    return StartingPoint(
        pool,
        list(dict.fromkeys([*own, *labelled])),
        task.make_task(),
        reader,
        lambda _: Describer.of_fit(run, compute),
        pool_size(record.settings.get("minutes") or FitSettings.minutes),
        max(results.get("pool_images", 0), _FEWEST_CANDIDATES),
    )


def _is_gone(source: str) -> bool:
    """A source may also lead into an archive, or be a pattern."""
    return not (os.path.exists(source) or find_archive(Path(source)) or set(source) & set("{*?"))
