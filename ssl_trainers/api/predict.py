"""`predict` applies a supervised run to new files."""

from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import PredictKeywords
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import Settings, divide, setting
from ssl_trainers.core.state.earlier_outputs import write_prediction_table
from ssl_trainers.evaluators.classification import predict_all
from ssl_trainers.evaluators.protocols import DetectsNovelty
from ssl_trainers.tasks.registry import with_flags
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.files import PathLike


class Predicting(Settings):
    ten_crop: bool = setting(False, "average over the centre, the corners and their mirror images")
    per_tile: bool = setting(False, "a row for each tile of a large image, not their mean")
    all_classes: bool = setting(False, "add a column with the probability of each class")


def predict(
    run: PathLike,
    data: Data,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[PredictKeywords],
) -> Path:
    """Write the CSV file `out`, with the `path`, `class` and `probability` of each file.

    For tags and numbers, it has a column for each target. For masks, `out` is a folder that gets
    a PNG file for each image. Returns `out`.
    """
    own, reading, compute = divide(settings, Predicting, ImageSettings, Compute)
    options = Predicting.parse(own)
    source = StoredRun(run, Compute.parse(compute), checkpoint, reading)
    source.require_classifier()
    task = with_flags(source.task, options)
    if options.ten_crop:
        source.require_ten_crop()
    path = task.claim_output(out, [run, data, checkpoint, image_root])
    images = source.open_data(as_source(data, vars(source.config)), image_root)
    images = images.each_tile() if options.per_tile else images
    loaded, trained_on = source.load_shared(path, images.source, options), source.record.data
    if isinstance(source.trainer, DetectsNovelty):
        found = loaded.apply(source.trainer.probabilities_and_familiarity, images)
        columns = task.columns(found["probabilities"], trained_on)
        marks = np.where(found["familiarity"] < 0, "yes", "no").tolist()
        write_prediction_table(path, {"path": images.paths, **columns, "unfamiliar": marks})
    else:
        model = partial(predict_all, loaded, ten_crop=options.ten_crop)
        task.write_predictions(path, model, images, trained_on)
    return path
