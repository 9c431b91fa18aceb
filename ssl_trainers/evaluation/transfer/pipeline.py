"""The steps of `transfer`: open the labelled sets, probe both starts, and write the results."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import as_size
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.gain import (
    Gain,
    probes_of,
)
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.evaluation.transfer.retrieval import retrieve_both
from ssl_trainers.evaluation.transfer.reuse import warn_of_reuse
from ssl_trainers.evaluation.transfer.trained import TrainedProbes
from ssl_trainers.evaluators.probes.splits import LabelledSets, described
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
    plot_neighbours: Callable[[Path, ImageSet, ImageSet, np.ndarray], None],
) -> dict[str, Any]:
    """Return what is written to `folder`/results.json. `plot_neighbours` draws videos' matches."""
    protocol = protocol.replace(layers=_named_layers(source, protocol))
    task, size = protocol.make_task(), as_size(protocol.image_size)
    if source.takes_videos:
        protocol.require_fit_for_videos()
    labelled = source.open_data(sources.data, sources.image_root, size)
    validation, test = (
        source.open_data(path, sources.image_root, size) if path else None
        for path in (sources.val_data, test_data)
    )
    sets = LabelledSets.of(labelled, validation, test, protocol, task)
    warnings = sets.warn_of_leaks(None if size else _pretraining_images(source, sets))
    splits = sets.splits()
    warnings += sets.warn_of_untested(splits)

    probes = probes_of(source, protocol, labelled, sources, folder)
    if isinstance(probes, TrainedProbes):
        first = sets.whole(sets.labelled.subset(np.arange(1)))[0] if splits[0].fold else splits[0]
        probes.require_free(first)
        if splits[0].fold:
            log.info("The classifier to keep, from all the labels")
            probes.fit_and_predict(first, untrained=False)
    gain = Gain.measure(task, probes, splits)
    results = gain.summary() | {
        "tested": described(splits, protocol),
        "run": source.name,
        "checkpoint_step": source.step,
        "protocol": protocol.as_dict(),
    }
    plots = [partial(gain.plot, folder / "confusion")]
    if source.takes_videos and (queries := sets.validation) and task.has_classes:
        if not (isinstance(probes, FrozenProbes) and FEATURES in protocol.layers):
            frozen = FrozenProbes(source, TransferProtocol(), sets.labelled)
        else:
            frozen = probes
        figures, order = retrieve_both(frozen, queries, sets.labelled, protocol.seed)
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
        final = Gain.measure(task, probes, sets.whole(sets.test))
        results["test"] = final.summary() | {"tested": described(final.splits, protocol)}
        plots.append(partial(final.plot, folder / "test-confusion"))
    if protocol.mode == "finetune":  # This tells `resume` that the figures still describe the run.
        results["step"] = RunFolder(folder).checkpoint().step
    write_json(folder / "results.json", results := results | {"warnings": warnings})
    for plot in plots:  # Plots come last, so that a failing one loses nothing.
        plot()
    return results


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
