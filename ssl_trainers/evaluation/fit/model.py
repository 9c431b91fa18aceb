"""What `fit` has learned becomes the weights of one network, which is stored as a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.core.state.init_sources import revisions_of
from ssl_trainers.core.state.run_folder import Record, RunFolder, Sources, package_versions
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.fit.ensemble import Blend, Ensemble
from ssl_trainers.tasks.base import having_learned
from ssl_trainers.trainers.registry import stored_method
from ssl_trainers.trainers.supervised.branches import TrainedBranch, stored_branches

METHODS = FEATURES_METHOD, PIXELS_METHOD = "fit", "pixel-fit"
_PROTOTYPES = 512
_UNFAMILIAR_SHARE = 0.01  # of images like those in training, which are marked all the same


class Learned(NamedTuple):
    method: str
    settings: dict[str, Any]  # of the run's network
    weights: Arrays
    target_info: Mapping[str, Any]  # what the task needs beside it


def joined_model(ensemble: Ensemble, branches: Mapping[str, TrainedBranch]) -> Learned:
    blend = ensemble.blend()
    head, variables = ensemble.head(blend), _novelty_variables(ensemble, blend)
    variables |= {"kernel": head.kernel, "bias": head.bias}
    settings, weights = stored_branches(branches)
    settings |= {"prototypes": variables["prototypes"].shape[1], "activation": head.activation}
    weights |= {
        f"head/{name}": np.ascontiguousarray(v, np.float32) for name, v in variables.items()
    }
    return Learned(FEATURES_METHOD, settings, weights, blend.learned)


def _novelty_variables(ensemble: Ensemble, blend: Blend) -> Arrays:
    """Return the variables by which a `JoinedHead` places an image among those of training."""
    features = ensemble.features
    mixes = (features.variance_shares(candidate.shares) for candidate in ensemble.candidates)
    gain = np.sqrt(sum(weight * mix for weight, mix in zip(blend.weights, mixes, strict=True)))
    points = features.points * gain.astype(np.float32)
    chosen, lengths = evenly_spaced(len(points), _PROTOTYPES), np.square(points).sum(axis=1)
    distances = lengths[:, None] + lengths[chosen] - 2 * points @ points[chosen].T  # squared
    distances[chosen, np.arange(len(chosen))] = np.inf  # A new image would not find itself.
    return {
        "mean": np.concatenate(list(features.means.values())),
        "scale": np.concatenate(list(features.scales.values())),
        "gain": gain,
        "prototypes": points[chosen].T,
        "threshold": np.quantile(distances.min(axis=1), [1 - _UNFAMILIAR_SHARE]),
    }


def write_run(
    run: RunFolder,
    model: Learned,
    data: DataInfo,
    sources: Sources,
    settings: dict[str, Any],
    runtime: dict[str, Any],
) -> None:
    data = having_learned(data, model.target_info)
    config = (
        stored_method(model.method).config_class.parse(settings | model.settings).resolved(data)
    )
    # An earlier model goes first, so that its weights are never read under the new classes.
    for file in (run.results_file, run.checkpoints.file(0), *run.images.glob("*-0000000.png")):
        file.unlink(missing_ok=True)
    origins = (branch["origin"] for branch in model.settings["branches"].values())
    versions = package_versions() | revisions_of(*origins)
    run.write(Record(model.method, config.as_dict(), runtime, sources, data, 0, [], versions))
    run.checkpoints.save(0, model.weights, towers=1, seconds=0)
