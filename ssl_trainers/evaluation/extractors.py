"""This module opens the network that --extractor names."""

from pathlib import Path

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.init_sources import names_weights
from ssl_trainers.core.state.onnx_files import is_onnx
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluators.generation.extractors import (
    ON_THE_HUB,
    Extractor,
    inception_from_file,
    named_extractor,
)
from ssl_trainers.trainers.runs.imported import ImportedRun
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.errors import UserError

DINOV2 = "facebook/dinov2-small"


def open_extractor(choice: str, compute: Compute) -> Extractor:
    """Open the extractor of that name, a file of Inception weights, other weights or a run."""
    if choice in ON_THE_HUB:
        return named_extractor(choice)
    if RunFolder(choice).is_run():
        return _of_run(StoredRun(choice, compute, None))
    if Path(choice).is_file() and not is_onnx(choice):
        return inception_from_file(Path(choice))
    if names_weights(weights := DINOV2 if choice == "dinov2" else choice):
        return _of_run(ImportedRun(weights, compute, None, {}))
    problem = "is neither a run nor weights" if Path(choice).exists() else "does not exist"
    raise UserError(
        f"--extractor {choice} {problem}. Give dinov2, {', '.join(ON_THE_HUB)}, weights on Hugging "
        "Face, a .safetensors file of Inception weights, an ONNX file or a run."
    )


def _of_run(run: StoredRun) -> Extractor:
    if run.takes_videos:
        raise UserError(f"{run.folder.path} takes videos. Give --extractor a run on images.")
    if not (run.step or run.is_imported):
        raise UserError(
            f"{run.folder.path} is untrained, so its features say nothing. Train it first."
        )

    loaded, data = run.load(), run.record.data
    network = loaded.encoder().network
    name = run.name
    if not run.is_imported:
        name = f"{run.record.method} run {run.folder.path.resolve()}, step {run.step}"
    size = data.height, data.width
    notes = run.config.reading, run.name, run.config.image_interpolation == "bicubic"
    return Extractor(name, size, data.channels, loaded.weights, network, *notes)
