"""The stages of `fit`: encode, pretrain, learn from the labels and the pool, and store."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.sources.own_outputs import sheet_of
from ssl_trainers.evaluation.fit.budget import Clock
from ssl_trainers.evaluation.fit.encoders import licence_of, measurement_settings, open_encoders
from ssl_trainers.evaluation.fit.masks import fit_masks
from ssl_trainers.evaluation.fit.model import write_run
from ssl_trainers.evaluation.fit.results import tabulate
from ssl_trainers.evaluation.fit.sets import open_sets
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.evaluation.fit.whole_images import fit_whole_images
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json

_STORED = ("task", "target", "minutes", "seed", "group_by")


def fit_model(
    run: RunFolder,
    sources: Sources,
    labelled_sources: list[str],
    unlabelled: str | None,
    settings: FitSettings,
    reading: dict[str, Any],
    runtime: Runtime,
) -> dict[str, Any]:
    given, warnings = open_encoders(settings.encoders, "fit")
    given = [replace(one, precision=runtime.precision) for one in given]
    licences = {one.branch.origin: licence_of(one.branch.origin) for one in given}
    for origin, licence in licences.items():
        log.info(f"Encoder: {origin}" + (f" (licence: {licence})" if licence else ""))
    clock = Clock(settings.minutes)
    reading = measurement_settings(given) | reading
    sets = open_sets(sources, unlabelled, settings, ImageSettings.parse(reading), runtime.cache_gb)
    task, labelled = settings.make_task(), sets.labelled
    fit = (fit_masks if task.is_dense else fit_whole_images)(task, given, sets, runtime, clock)
    stored = reading | {name: getattr(settings, name) for name in _STORED}
    write_run(run, fit.model, labelled.info(), sources, stored, runtime.as_dict())

    whole = Split(labelled, sets.validation) if sets.validation else None
    if not whole and any(sheet_of(Path(source)).exists() for source in labelled_sources):
        warnings.append(
            f"'suggest' chose these images for being rare or hard, so the expected {task.metric} "
            "may be far too low. To know it, give some random labelled images as --val-data."
        )
    results = tabulate(task, fit, sets.splits, whole) | {
        "labelled_data": labelled_sources,
        "unlabelled_data": unlabelled,
        "labelled_images": len(labelled),
        "pool_images": fit.pool_images,
        "encoders": [{"name": origin, "licence": licence} for origin, licence in licences.items()],
        "seconds": clock.spent,
        "warnings": [*warnings, *sets.warnings],
    }
    write_json(run.results_file, results)
    fit.draw(run.images)  # Pictures come last, so that a failing one loses nothing.
    return results
