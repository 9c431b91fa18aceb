"""`transfer`."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.api.outputs import results_folder
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.method import as_size
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.frozen import FrozenProbes
from ssl_trainers.evaluation.transfer.ledger import note_test_use
from ssl_trainers.evaluation.transfer.protocol import Protocol
from ssl_trainers.evaluation.transfer.retrieval import retrieve_both
from ssl_trainers.evaluation.transfer.study import (
    Probes,
    Tested,
    attempt_both,
    probes_of,
    transfer_results,
)
from ssl_trainers.evaluation.transfer.trained import TrainedProbes
from ssl_trainers.evaluators.plots.confusion import plot_confusion
from ssl_trainers.evaluators.probes.splits import LabelledSets, described
from ssl_trainers.report.plots.neighbours import plot_neighbours
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute, write_json
from ssl_trainers.utils.keys import content_key

_MOST_SEARCHED = 100_000  # pretraining images that are opened again, to look for test images


def transfer(
    run: PathLike,
    data: Data,
    val_data: Data = None,
    out: PathLike | None = None,
    *,
    test_data: Data = None,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Learn the classes of `data` from the run's backbone and from a random one; test both.

    `run` may be a name on Hugging Face. Without `val_data`, `data` is cross-validated.
    `settings` are the flags of `ssl-trainers transfer`, such as `mode` and `labels_per_class`.
    Returns the content of `out`/results.json, with `accuracy` and `baseline_accuracy`.
    """
    if out is None:
        raise UserError("transfer needs a folder for its results. Give it as out.")
    own, reading, compute = divide(settings, Protocol, ImageSettings, Compute)
    protocol = Protocol.parse(own)
    inputs = run, data, val_data, test_data, image_root
    folder = Path(out) if protocol.mode == "finetune" else results_folder(out, "transfer", inputs)
    paths = [as_source(one, reading) for one in (data, val_data, test_data)]
    sources = Sources(paths[0], paths[1], absolute(image_root))
    size = as_size(protocol.image_size)
    source = open_run_or_weights(run, Compute.parse(compute), checkpoint, sources, reading, size)
    protocol = protocol.replace(layers=_named_layers(source, protocol))
    if source.takes_videos:
        protocol.require_fit_for_videos()
    labelled = source.open_data(paths[0], image_root, size)
    validation, test = (
        None if p is None else source.open_data(p, image_root, size) for p in paths[1:]
    )
    sets = LabelledSets.of(labelled, validation, test, protocol)
    warnings = sets.warn_of_leaks(None if size else _pretraining_images(source, sets))
    splits = sets.splits()
    warnings += sets.warn_of_untested(splits)

    probes = probes_of(source, protocol, labelled, sources, folder)
    if isinstance(probes, TrainedProbes):
        first = sets.whole(sets.labelled.subset(np.arange(1)))[0] if splits[0].fold else splits[0]
        probes.require_free(first)
        if splits[0].fold:
            log.info("The classifier to keep, from all the labels")
            probes.attempt(first, untrained=False)
    starts = attempt_both(probes, splits)
    results = transfer_results(*starts) | {
        "tested": described(splits, protocol),
        "run": source.name,
        "checkpoint_step": source.step,
        "protocol": protocol.as_dict(),
    }
    plots: list[Callable[[], None]] = [partial(_plot_confusion, folder / "confusion", starts)]
    if source.takes_videos and sets.validation:
        figures, ranking = _retrieval(source, probes, sets, protocol)
        results |= figures
        plots.append(
            partial(
                plot_neighbours, folder / "retrieval.png", sets.validation, sets.labelled, ranking
            )
        )
    if sets.test:
        log.info("Every choice is made. Now the test set:")
        choices = content_key(weights=source.as_init, protocol=protocol, config=source.config)
        former = former_key(
            source.as_init, FormerRepr(protocol, "Protocol"), FormerRepr(source.config)
        )
        warnings += note_test_use(folder, sets.test, choices, former)
        finals = attempt_both(probes, whole := sets.whole(sets.test))
        results["test"] = transfer_results(*finals) | {"tested": described(whole, protocol)}
        plots.append(partial(_plot_confusion, folder / "test-confusion", finals))
    if protocol.mode == "finetune":  # tells `resume` that the figures still describe the run
        results["step"] = RunFolder(folder).checkpoint().step
    write_json(folder / "results.json", results := results | {"warnings": warnings})
    for plot in plots:  # last, so that a failing plot loses nothing
        plot()
    return results


def _named_layers(source: StoredRun, protocol: Protocol) -> tuple[str, ...]:
    """In the backbone's order."""
    if protocol.layers == ("all",):
        return tuple(source.layers)
    for layer in protocol.layers:
        source.require_layer(layer, "--layers")
    return tuple(layer for layer in source.layers if layer in protocol.layers)


def _pretraining_images(source: StoredRun, sets: LabelledSets) -> ImageSet | None:
    """If they are still there."""
    stored = source.record.sources
    is_wanted = (sets.validation or sets.test) and stored.data != sets.labelled.source
    if is_wanted and os.path.isabs(stored.data) and source.record.data.count <= _MOST_SEARCHED:
        with suppress(UserError), quietly():
            return source.open_data(stored.data, stored.image_root)
    return None


def _plot_confusion(stem: Path, starts: list[Tested]) -> None:
    classes = starts[0].splits[0].known.classes
    panels = {
        title: (verdicts.labels, verdicts.predictions)
        for title, verdicts in zip(
            ("pretrained", "random start"), map(Tested.verdicts, starts), strict=True
        )
    }
    plot_confusion(stem, panels, classes)


def _retrieval(
    source: StoredRun, probes: Probes, sets: LabelledSets, protocol: Protocol
) -> tuple[dict[str, Any], np.ndarray]:
    assert sets.validation
    if not (isinstance(probes, FrozenProbes) and Protocol.layers[0] in protocol.layers):
        probes = FrozenProbes(source, Protocol(), sets.labelled)
    return retrieve_both(probes, sets.validation, sets.labelled, protocol.seed)
