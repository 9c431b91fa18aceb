"""`suggest` says which images to label next."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import SuggestKeywords
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.state.earlier_outputs import signature
from ssl_trainers.core.state.init_sources import names_weights
from ssl_trainers.core.state.output_guard import results_manifest, results_picture
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.sources.own_outputs import sheet_of
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.curation.manifests import write_manifest
from ssl_trainers.evaluation.curation.rounds import each_source
from ssl_trainers.evaluation.curation.starting_points import after_fit, from_scratch
from ssl_trainers.evaluation.curation.suggestion import SuggestSettings, columns_to_fill, suggested
from ssl_trainers.evaluation.fit.model import METHODS
from ssl_trainers.report.contact_sheet import contact_sheet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute, write_png


def suggest(
    run: PathLike | None = None,
    *,
    data: Data,
    out: PathLike,
    labelled_data: Data = None,
    image_root: PathLike | None = None,
    **settings: Unpack[SuggestKeywords],
) -> Path:
    """Write the manifest `out`, with `count` images of `data` and an empty label column.

    They cover the pool and, given a `run` of `fit`, the places where it is in doubt. No image of
    `labelled_data`, which may be a list of sources, or of the run's labels is among them. For
    FILE.csv, FILE-sheet.png shows the images. Returns `out`.
    """
    own, reading, where = divide(settings, SuggestSettings, ImageSettings, Compute)
    options, compute = SuggestSettings.parse(own), Compute.parse(where)
    if Path(out).suffix.lower() != ".csv":
        raise UserError(f"--out {out} is to be a manifest. End its name in .csv.")
    prepare(choose_backend(compute.backend))  # A user's data set may import Keras.
    given = [] if labelled_data is None else each_source(labelled_data)
    config = Config.parse(reading)
    pool, *labelled = (str(own_data(as_source(one, reading), config)) for one in (data, *given))
    claim = partial(results_manifest, out, "suggest", [run, pool, *labelled, image_root])
    path = claim()
    sheet = results_picture(sheet_of(path), "suggest", [pool, *labelled], ())
    if run is not None and options.encoders:
        raise UserError("A run brings its own encoders. Leave out --encoders, or the run.")
    request = pool, labelled, absolute(image_root), reading, compute
    if run is not None and _is_fitted(run):
        start = after_fit(RunFolder(run), *request)
    else:
        start = from_scratch(options.encoders if run is None else [os.fspath(run)], *request)
    chosen, titles, earlier = suggested(start, options.count)
    claim()  # An earlier list may have been filled in meanwhile.
    columns = columns_to_fill(chosen, titles, path.with_name(f"{path.stem}-images"))
    write_manifest(path, columns, is_absolute=bool(start.reader.image_root))
    write_png(sheet, contact_sheet(chosen), **signature("suggest"))
    words = ["--data", *map(_shortened, earlier), os.fspath(out)]
    words += ["--unlabelled-data", _shortened(pool)]
    words += ["--image-root", root] if (root := start.reader.image_root) else []
    log.info(f"Once labels are filled in, give fit these flags: {shlex.join(words)}")
    return path


def _is_fitted(run: PathLike) -> bool:
    return not names_weights(os.fspath(run)) and RunFolder(run).read().method in METHODS


def _shortened(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
