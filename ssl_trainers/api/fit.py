"""The public function `fit`."""

from dataclasses import replace
from typing import Any, Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import FitKeywords
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute, Runtime
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.logs.progress import logging_to
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.evaluation.curation.rounds import each_source, join_labels
from ssl_trainers.evaluation.fit.model import METHODS
from ssl_trainers.evaluation.fit.pipeline import fit_model
from ssl_trainers.evaluation.fit.settings import FitSettings
from ssl_trainers.tasks.registry import with_inferred_task
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute


def fit(
    data: Data,
    out: PathLike,
    *,
    unlabelled_data: Data = None,
    val_data: Data = None,
    image_root: PathLike | None = None,
    **settings: Unpack[FitKeywords],
) -> dict[str, Any]:
    """Make the best model that the labels of `data` allow, and store it as the run `out`.

    `data` may be a list of paths, such as the manifests of several rounds of `suggest`.
    It also learns from `unlabelled_data`, and from the rows of `data` that have no label.
    `val_data` is only scored. Returns `out`/results.json, with the expected `accuracy`, or the
    `metric` of another task.
    """
    own, reading, compute = divide(settings, FitSettings, ImageSettings, Compute)
    options, run, config = FitSettings.parse(own), RunFolder(out), Config.parse(reading)
    runtime = Runtime.parse(compute | {"towers": 1})
    runtime = runtime.replace(backend=choose_backend(runtime.backend))
    prepare(choose_backend(runtime.backend))  # A user's data set may import Keras.
    if run.exists() and (method := run.read().method) not in METHODS:
        raise UserError(f"{run.path} is a run of {method}. Give --out another folder.")
    unlabelled, validation, *given = (
        None if one is None else str(own_data(as_source(one, reading), config))
        for one in (unlabelled_data, val_data, *each_source(data))
    )
    labelled = list(map(str, given))
    sources = Sources(labelled[0], validation, absolute(image_root))
    options = FitSettings.parse(with_inferred_task(own, sources.data))
    with run.locked(), logging_to(run.log_file):
        if len(labelled) > 1:
            reader = Reader(config.reading, sources.image_root, runtime.cache_gb)
            joined = join_labels(labelled, reader, options.make_task(), run.path / ".labels.csv")
            sources = replace(sources, data=joined)
        return fit_model(run, sources, labelled, unlabelled, options, reading, runtime)
