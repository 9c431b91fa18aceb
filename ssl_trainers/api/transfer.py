"""`transfer` measures what a run's features gain over a random start, on labelled data."""

from pathlib import Path
from typing import Any, Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import TransferKeywords
from ssl_trainers.core.config.method import as_size
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.evaluation.transfer.pipeline import run_transfer
from ssl_trainers.evaluation.transfer.protocol import Starts, TransferProtocol
from ssl_trainers.report.plots.neighbours import plot_neighbours
from ssl_trainers.tasks.registry import with_inferred_task
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute


def transfer(
    run: PathLike,
    data: Data,
    val_data: Data = None,
    out: PathLike | None = None,
    *,
    test_data: Data = None,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[TransferKeywords],
) -> dict[str, Any]:
    """Learn the targets of `data` from the run's backbone and from a random one; test both.

    `run` may be a name on Hugging Face. Without `val_data`, `data` is cross-validated.
    `settings` are the flags of `ssl-trainers transfer`, such as `mode` and `labels_per_class`.
    `out` becomes a run for `predict` and `export`. Returns the content of its results.json, with
    the task's metric, such as `accuracy`, and unless `baseline` is false its `baseline_` twin.
    """
    if out is None:
        raise UserError("transfer needs a folder for its results. Give it as out.")
    classes = TransferProtocol, Starts, ImageSettings, Compute
    own, starts, reading, compute = divide(settings, *classes)
    protocol, baseline = TransferProtocol.parse(own), Starts.parse(starts).baseline
    inputs = run, checkpoint, data, val_data, test_data, image_root
    folder = Path(out) if protocol.mode == "finetune" else results_folder(out, "transfer", inputs)
    paths = [as_source(one, reading) for one in (data, val_data, test_data)]
    sources = Sources(paths[0], paths[1], absolute(image_root))
    protocol = TransferProtocol.parse(with_inferred_task(own, sources.data))
    size, earlier = as_size(protocol.image_size), RunFolder(folder)
    is_resumed = protocol.mode == "finetune" and earlier.is_run()
    if is_resumed and "image_interpolation" not in earlier.read().settings:  # It began as bilinear.
        reading = {"image_interpolation": None} | reading
    source = open_run_or_weights(run, Compute.parse(compute), checkpoint, sources, reading, size)
    return run_transfer(source, protocol, sources, paths[2], folder, baseline, plot_neighbours)
