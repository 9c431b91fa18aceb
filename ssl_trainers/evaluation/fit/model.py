"""From a blend of heads to the weights of one network, stored as a run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ssl_trainers.core.state.run_folder import Record, RunFolder, Sources, package_versions
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.fit.encoders import TrainedBranch
from ssl_trainers.evaluation.fit.ensemble import Ensemble
from ssl_trainers.trainers.supervised.fitted import FittedConfig

METHOD = "fit"
_PROTOTYPES = 512
_UNFAMILIAR_SHARE = 0.01  # of images like those in training, which are marked all the same


def head_weights(ensemble: Ensemble) -> Arrays:
    """Return the variables of `JoinedHead`. A sum of linear heads is one linear head."""
    features, blend = ensemble.features, ensemble.blend()
    kernel = blend.sharpness * np.tensordot(blend.weights, ensemble.heads, 1)
    mixes = (features.variance_shares(candidate.shares) for candidate in ensemble.candidates)
    gain = np.sqrt(sum(weight * mix for weight, mix in zip(blend.weights, mixes, strict=True)))
    points = features.points * gain.astype(np.float32)
    chosen, lengths = evenly_spaced(len(points), _PROTOTYPES), np.square(points).sum(axis=1)
    distances = lengths[:, None] + lengths[chosen] - 2 * points @ points[chosen].T  # squared
    distances[chosen, np.arange(len(chosen))] = np.inf  # A new image would not find itself.
    variables = {
        "mean": np.concatenate(list(features.means.values())),
        "scale": np.concatenate(list(features.scales.values())),
        "gain": gain,
        "kernel": kernel,
        "bias": blend.log_shares - features.centre @ kernel,
        "prototypes": points[chosen].T,
        "threshold": np.quantile(distances.min(axis=1), [1 - _UNFAMILIAR_SHARE]),
    }
    return {f"head/{name}": np.ascontiguousarray(v, np.float32) for name, v in variables.items()}


def write_run(
    run: RunFolder,
    branches: Mapping[str, TrainedBranch],
    head: Arrays,
    labelled: ImageSet,
    sources: Sources,
    settings: dict[str, Any],
    runtime: dict[str, Any],
) -> None:
    stored = {name: asdict(one.branch) for name, one in branches.items()}
    settings = settings | {"branches": stored, "prototypes": head["head/prototypes"].shape[1]}
    config = FittedConfig.parse(settings).resolved(data := labelled.info())
    weights = {k: v for name, one in branches.items() for k, v in one.weights_as(name).items()}
    # An earlier model goes first, so that its weights are never read under the new classes.
    for file in (run.results_file, run.checkpoints.file(0), *run.images.glob("*-0000000.png")):
        file.unlink(missing_ok=True)
    run.write(Record(METHOD, config.as_dict(), runtime, sources, data, 0, [], package_versions()))
    run.checkpoints.save(0, weights | head, towers=1, seconds=0)
