"""What --extractor may name."""

from pathlib import Path

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.features import require_backbone
from ssl_trainers.core.state.checkpoints import evaluated_weights
from ssl_trainers.engines.base import Tensors
from ssl_trainers.evaluators.generation.extractors import (
    ON_THE_HUB,
    Extractor,
    Network,
    inception_from_file,
    named_extractor,
)
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError


def open_extractor(choice: str, compute: Compute) -> Extractor:
    """`choice` is a name, a file of Inception weights, or a run."""
    if choice in ON_THE_HUB:
        return named_extractor(choice)
    if Path(choice).is_dir():
        return _of_run(StoredRun(choice, compute, None))
    if Path(choice).is_file():
        return inception_from_file(Path(choice))
    raise UserError(
        f"--extractor {choice} does not exist. Give {', '.join(ON_THE_HUB)}, a .safetensors file "
        "of Inception weights, or a run."
    )


def _of_run(run: StoredRun) -> Extractor:
    if run.takes_videos:
        raise UserError(f"{run.folder.path} takes videos. Give --extractor a run on images.")
    if not run.checkpoint.step:
        raise UserError(f"{run.folder.path} is untrained, so it cannot judge. Train it first.")

    def build() -> Network:
        networks = run.load().networks
        backbone = require_backbone(networks)

        def network(weights: Tensors, images: Tensor) -> Tensors:
            with networks.bound_to(weights):
                return {"features": backbone(images)[FEATURES]}

        return network

    data = run.record.data
    variables = [n for n in run.checkpoint.names if not n.startswith(("optimizer/", "average/"))]
    name = f"{run.record.method} run {run.folder.path.resolve()}, step {run.checkpoint.step}"
    weights = evaluated_weights(run.checkpoint, variables)
    return Extractor(
        name, (data.height, data.width), data.channels, weights, build, run.config.reading
    )
