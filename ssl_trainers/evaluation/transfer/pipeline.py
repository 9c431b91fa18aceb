"""The steps of `transfer`: open the labelled sets, probe both starts, and keep what came of it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import architecture, as_size
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.gain import (
    Gain,
    Probes,
    probes_of,
)
from ssl_trainers.evaluation.transfer.kept import (
    KeptProbe,
    NotKept,
    augmented_probe,
    frozen_probe,
    remove_probe,
    require_room,
)
from ssl_trainers.evaluation.transfer.pixels import PixelProbes
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluation.transfer.retrieval import retrieve
from ssl_trainers.evaluation.transfer.reuse import warn_of_reuse
from ssl_trainers.evaluation.transfer.trained import TrainedProbes
from ssl_trainers.evaluators.probes.splits import LabelledSets, Split, described
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.keys import content_key

_MOST_SEARCHED = 100_000  # pretraining images that are opened again, to look for test images


def run_transfer(
    source: StoredRun,
    protocol: TransferProtocol,
    sources: Sources,
    test_data: str | None,
    folder: Path,
    baseline: bool,
    plot_neighbours: Callable[[Path, ImageSet, ImageSet, np.ndarray], None],
) -> dict[str, Any]:
    """Return what is written to `folder`/results.json. `plot_neighbours` draws videos' matches."""
    started = time.monotonic()
    if not source.trainer.has_one_backbone:
        raise UserError(f"{source.name} joins several encoders. Give the labels to 'fit' instead.")
    if baseline and architecture(source.config).family.is_opaque:
        log.info("An ONNX file has no random start, so there is no baseline.")
        baseline = False
    protocol = protocol.replace(layers=_named_layers(source, protocol))
    task, size = protocol.make_task(), as_size(protocol.image_size)
    if source.takes_videos:
        protocol.require_fit_for_videos()
    labelled = source.open_data(sources.data, sources.image_root, size, task)
    validation, test = (
        source.open_data(path, sources.image_root, size, task) if path else None
        for path in (sources.val_data, test_data)
    )
    sets = LabelledSets.of(labelled, validation, test, protocol)
    warnings = sets.warn_of_leaks(None if size else _pretraining_images(source, sets))
    splits = sets.splits()
    warnings += sets.warn_of_untested(splits)

    probes = probes_of(source, protocol, labelled, sources, folder)
    whole = sets.whole(sets.labelled.subset(np.arange(1)))[0] if splits[0].fold else splits[0]
    kept: KeptProbe | None = None
    if isinstance(probes, TrainedProbes):
        probes.require_free(whole, baseline)
    try:
        kept = _fit_to_keep(source, protocol, probes, whole, sources, folder)
    except NotKept as reason:
        warnings.append(f"The probe is not kept as a run: {reason}")
        log.warning(warnings[-1])
    gain = Gain.measure(task, probes, splits, baseline)
    results = gain.summary() | {
        "tested": described(splits, protocol),
        "run": source.name,
        "network": source.record.network | {"image_size": list(labelled.size)},
        "checkpoint_step": source.step,
        "protocol": protocol.as_dict(),
    }
    plots = [partial(gain.plot, folder / task.plot_name)]
    if source.takes_videos and (queries := sets.validation) and task.has_classes:
        if not (isinstance(probes, FrozenProbes) and FEATURES in protocol.layers):
            frozen = FrozenProbes(source, TransferProtocol(), sets.labelled)
        else:
            frozen = probes
        seed = protocol.seed if baseline else None
        figures, order = retrieve(frozen, queries, sets.labelled, seed)
        results |= figures
        picture = folder / "retrieval.png"
        plots.append(partial(plot_neighbours, picture, queries, sets.labelled, order))
    if sets.test:
        log.info("Every choice is made. Now the test set:")
        choices = content_key(weights=source.as_init, protocol=protocol, config=source.config)
        former = former_key(
            source.as_init, FormerRepr(protocol, "Protocol"), FormerRepr(source.config)
        )
        warnings += warn_of_reuse(folder, sets.test, choices, former)
        final = Gain.measure(task, probes, sets.whole(sets.test), baseline)
        results["test"] = final.summary() | {"tested": described(final.splits, protocol)}
        plots.append(partial(final.plot, folder / f"test-{task.plot_name}"))
    if protocol.mode == "finetune":  # This tells `resume` that the figures still describe the run.
        results["step"] = RunFolder(folder).checkpoint().step
    remove_probe(folder)
    write_json(folder / "results.json", results := results | {"warnings": warnings})
    if kept:
        kept.write(folder, time.monotonic() - started)
    for plot in plots:  # Plots come last, so that a failing one loses nothing.
        plot()
    return results


def _fit_to_keep(
    source: StoredRun,
    protocol: TransferProtocol,
    probes: Probes,
    whole: Split,
    sources: Sources,
    folder: Path,
) -> KeptProbe | None:
    """Learn from all the labels. A fine-tuned network is a run already, so it gives None."""
    if protocol.mode != "finetune":
        require_room(folder)
    log.info("The classifier to keep, from all the labels")
    if isinstance(probes, FrozenProbes):
        return frozen_probe(source, protocol, probes, whole, sources)
    if isinstance(probes, PixelProbes):
        return probes.kept(whole, sources)
    layer = probes.fit_and_predict(whole, untrained=False).layer
    return augmented_probe(probes.run_of(whole), layer) if protocol.augment else None


def _named_layers(source: StoredRun, protocol: TransferProtocol) -> tuple[str, ...]:
    """Return the layers that --layers names, in the backbone's order."""
    if protocol.layers == ("all",):
        return tuple(source.layers)
    for layer in protocol.layers:
        source.require_layer(layer, "--layers")
    return tuple(layer for layer in source.layers if layer in protocol.layers)


def _pretraining_images(source: StoredRun, sets: LabelledSets) -> ImageSet | None:
    """Open the run's training set, if it still exists and may hold test images."""
    stored = source.record.sources
    is_wanted = (sets.validation or sets.test) and stored.data != sets.labelled.source
    if is_wanted and os.path.isabs(stored.data) and source.record.data.count <= _MOST_SEARCHED:
        with suppress(UserError), quietly():
            return source.open_data(stored.data, stored.image_root)
    return None
