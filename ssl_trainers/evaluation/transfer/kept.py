"""The probe that learned from all the labels becomes a run, which holds its backbone too."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.method.encoder import backbone_weights, is_built_in
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.checkpoints import evaluated_weights
from ssl_trainers.core.state.earlier_outputs import holds_probe
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import Record, RunFolder, Sources, package_versions
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sources.own_outputs import PROBE_MARKER
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.tasks.base import Probe, having_learned
from ssl_trainers.tasks.classifiers import LogisticRegression, NearestNeighbours
from ssl_trainers.tasks.linear import Linear, as_linear
from ssl_trainers.tasks.regressors import NeighbourMeans
from ssl_trainers.trainers.registry import stored_method
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.video.base import CLIP_SETTINGS
from ssl_trainers.utils.files import write_text

MOST_NEIGHBOUR_BYTES = 500e6  # ONNX files end at 2 GB, and an export holds several copies.
OF_THE_LABELS = ("task", "target", "seed", "group_by", "labels", "labels_per_class")
_IMPOSSIBLE = -1e9  # the logit of a class that has no label


class NotKept(Exception):
    """The message says why a probe cannot become a run. Its results stand all the same."""


class KeptProbe(NamedTuple):
    record: Record
    weights: Arrays

    def write(self, folder: Path, seconds: float) -> None:
        """`seconds` tells this checkpoint from an earlier probe's, which had the same step."""
        run = RunFolder(folder)
        write_text(folder / PROBE_MARKER, "")
        run.write(self.record)
        run.checkpoints.remove_leftovers()
        run.checkpoints.save(0, self.weights, 1, seconds)


def require_room(folder: Path) -> None:
    run = RunFolder(folder)
    if holds_probe(folder):
        return
    for path in (run.config_file, run.checkpoints.path):
        if path.exists() and (not path.is_dir() or path == run.config_file or any(path.iterdir())):
            raise NotKept(f"{path} is in its way. Give --out another folder.")


def remove_probe(folder: Path) -> None:
    """Delete an earlier probe, which new results would not describe."""
    if holds_probe(folder):
        run = RunFolder(folder)
        for path in (run.checkpoints.file(0), run.config_file, folder / PROBE_MARKER):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            run.checkpoints.path.rmdir()


def frozen_probe(
    source: StoredRun,
    protocol: TransferProtocol,
    probes: FrozenProbes,
    split: Split,
    sources: Sources,
) -> KeptProbe:
    """Fit the linear or kNN probe of `split`, and join it to the backbone."""
    fitted, layer = probes.fit(split, untrained=False)
    features, data = probes.features(split.train, None)[layer], split.train.info()
    data = having_learned(data, fitted[layer].learned)
    head_settings, head = _head(fitted[layer], features, len(protocol.make_task().names(data)))
    inherited = (*ARCHITECTURE, *IMAGE_SETTINGS, "preset", "options")
    inherited += (*CLIP_SETTINGS, "min_scale") if source.takes_videos else ()
    given = (*OF_THE_LABELS, "pool")
    settings = {
        **{name: getattr(source.config, name, None) for name in inherited},
        **{name: getattr(protocol, name) for name in given},
        **head_settings,
        "image_size": split.train.size,
        "layer": layer,
        "features": features.shape[1],
        "test_crop": protocol.test_crop,
    }
    method = "video-probe" if source.takes_videos else "probe"
    weights = backbone_weights(probes.run.weights)
    weights |= {f"probe/{name}": values.astype(np.float32) for name, values in head.items()}
    runtime = {"backend": source.compute.backend}
    kept = KeptProbe(Record(method, settings, runtime, sources, data, 0), weights)
    if not is_built_in(source.trainer):
        _require_same_features(kept, probes.run, split.train, protocol.pool)
    settings = stored_method(method).config_class.parse(settings).as_dict()
    versions = package_versions() | source.record.revisions
    return KeptProbe(replace(kept.record, settings=settings, versions=versions), weights)


def augmented_probe(trained: RunFolder, layer: str) -> KeptProbe:
    """Take the backbone and the head on `layer` from a run that trained a head on each layer."""
    record, checkpoint = trained.read(), trained.checkpoint()
    names = [name for name in checkpoint.names if name.startswith(("backbone/", f"probe_{layer}/"))]
    settings = record.settings | {"layers": [layer], "init": None, "init_scopes": []}
    return KeptProbe(
        replace(record, method="augmented-probe", settings=settings, total_steps=0, history=[]),
        evaluated_weights(checkpoint, names),
    )


def _head(probe: Probe, features: np.ndarray, outputs: int) -> tuple[dict[str, Any], Arrays]:
    """Return the settings and the weights of the head that predicts as `probe` does."""
    if isinstance(model := probe.model, NearestNeighbours | NeighbourMeans):
        if (size := 4 * len(features) * (features.shape[1] + outputs)) > MOST_NEIGHBOUR_BYTES:
            raise NotKept(
                f"its {len(features):,} examples take {size / 1e6:,.0f} MB, and the limit is "
                f"{MOST_NEIGHBOUR_BYTES / 1e6:,.0f} MB. Give --mode linear, or fewer --labels."
            )
        if isinstance(model, NeighbourMeans):
            votes, model = model.votes, model.neighbours
        else:
            votes = np.zeros((len(features), outputs), np.float32)
            votes[np.arange(len(features)), model.labels] = model.weights
        weights = {"similarity/kernel": model.gallery.T, "votes/embeddings": votes}
        return {"neighbours": model.count}, weights
    if isinstance(model, LogisticRegression):
        seen = model.as_linear()
        missing = 0, outputs - len(seen.bias)
        bias = np.pad(seen.bias, missing, constant_values=_IMPOSSIBLE)
        linear = Linear(np.pad(seen.kernel, ((0, 0), missing)), bias, seen.activation)
    elif isinstance(model, Linear):
        linear = model
    elif (found := as_linear(probe.predict, features)) and len(found.bias) == outputs:
        linear = found
    else:
        raise NotKept(
            "the task's fit_linear gave no linear model with an output for each name, be it plain "
            "or under a sigmoid or softmax. To keep a model, give --mode finetune."
        )
    return {"activation": linear.activation}, {
        "logits/kernel": linear.kernel,
        "logits/bias": linear.bias,
    }


def _require_same_features(
    kept: KeptProbe, source: LoadedRun, images: ImageSet, pool: bool
) -> None:
    """A user's code may build or call its backbone in a way that only its own method knows."""
    record, sample = kept.record, images.subset(np.arange(1))
    layer, trainer_class = record.settings["layer"], stored_method(record.method)
    try:
        trainer = trainer_class(trainer_class.config_class.parse(record.settings), record.data)
        alone = LoadedRun(source.engine, Networks(trainer), kept.weights)
        ours, theirs = (
            run.encoder([layer], pool)(run.engine, sample, quiet=True)[layer]
            for run in (alone, source)
        )
        is_rounded = source.trainer.backbone.compute_dtype != "float32"
        if np.abs(ours - theirs).max() <= (0.1 if is_rounded else 1e-3) * np.abs(theirs).max():
            return
        problem = "its features differ"
    except Exception as error:  # A user's code may raise anything.
        problem = f"{type(error).__name__}: {error}".partition("\n")[0]
    raise NotKept(
        f"the backbone does not work apart from its method ({problem}). Build it with "
        "build_backbone, and leave feature_maps and test_view as they are."
    )
