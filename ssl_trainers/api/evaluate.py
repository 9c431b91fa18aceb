"""`evaluate` scores a run's checkpoints by the evaluators of its method."""

from collections.abc import Sequence
from typing import Any, Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import EvaluateKeywords
from ssl_trainers.core.config.own_data import Data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.checkpoints import CheckpointEvaluation, Evaluation
from ssl_trainers.evaluation.model_outputs import (
    Callback,
)
from ssl_trainers.trainers.runs.following import checkpoints_of, wait_for_start
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.files import PathLike, write_json


def evaluate(
    run: PathLike,
    data: Data,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    ten_crop: bool = False,
    callbacks: Sequence[str | Callback] = (),
    **settings: Unpack[EvaluateKeywords],
) -> dict[str, Any]:
    """Score the run on `data` by its method's own measure. Returns `out`/results.json.

    `callbacks` are functions of (folder, inputs, outputs, config), or their dotted paths.
    """
    own, reading, compute = divide(
        {**settings, "ten_crop": ten_crop}, Evaluation, ImageSettings, Compute
    )
    options = Evaluation.parse(own)
    folder = results_folder(out, "evaluate", [run, data, image_root])
    is_series = checkpoint is None and (options.follow or options.every_checkpoint)
    if is_series and options.follow:
        wait_for_start(RunFolder(run))
    source = StoredRun(run, Compute.parse(compute), checkpoint, reading)
    evaluation = CheckpointEvaluation(
        source, data, image_root, options, callbacks, folder, is_series
    )
    chosen = checkpoints_of(source.folder, options.follow, options.every_checkpoint)
    results: dict[str, Any] = {}
    for one in chosen if is_series else [source.checkpoint]:
        write_json(folder / "results.json", results := evaluation(one))
    return results or evaluation(source.checkpoint)
