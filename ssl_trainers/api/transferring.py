"""`transfer`."""

import os
from pathlib import Path
from typing import Any

from ssl_trainers.api.outputs import absolute, results_folder
from ssl_trainers.core.config import as_size
from ssl_trainers.core.run_folder import RunFolder, Sources
from ssl_trainers.core.runtime import Compute
from ssl_trainers.core.settings import divide
from ssl_trainers.datasets.sampling import few_per_class
from ssl_trainers.evaluation.protocol import Protocol
from ssl_trainers.evaluation.retrieval import retrieve_both
from ssl_trainers.evaluation.scores import confusion_counts
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.evaluation.transfer import attempt_both, transfer_results
from ssl_trainers.files import PathLike, write_json
from ssl_trainers.report.confusion import plot_confusion
from ssl_trainers.report.neighbours import plot_neighbours


def transfer(
    run: PathLike,
    data: PathLike,
    val_data: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Learn the classes of `data` from the run's backbone and from a random one; test both.

    `settings` are the flags of `ssl-trainers transfer`, such as `mode` and `labels_per_class`.
    Returns the content of `out`/results.json, with `accuracy` and `baseline_accuracy`.
    """
    own, compute = divide(settings, Protocol, Compute)
    protocol = Protocol.parse(own)
    source = StoredRun(run, Compute.parse(compute), checkpoint)
    protocol = protocol.replace(layers=_named_layers(source, protocol))
    if source.takes_videos:
        protocol.require_fit_for_videos()
    folder = Path(out) if protocol.mode == "finetune" else results_folder(out)

    size = as_size(protocol.image_size)
    labelled = source.open_data(data, image_root, size).labelled()
    test = source.open_data(val_data, image_root, size).labelled_like(labelled.classes)
    training = few_per_class(labelled, protocol.labels_per_class, protocol.seed)
    sources = Sources(os.path.abspath(data), absolute(val_data), absolute(image_root))
    pretrained, baseline = attempt_both(source, protocol, training, test, sources, folder)

    results = transfer_results(pretrained, baseline, test) | {
        "training_images": len(training),
        "test_images": len(test),
        "run": os.path.abspath(run),
        "checkpoint_step": source.checkpoint.step,
        "protocol": protocol.as_dict(),
    }
    if protocol.mode == "finetune":  # tells `resume` that the figures still describe the run
        results["step"] = RunFolder(folder).checkpoint().step
    if source.takes_videos:
        figures, ranking = retrieve_both(source.load(), test, labelled, protocol.seed)
        plot_neighbours(folder / "retrieval.png", test, labelled, ranking)
        results |= figures
    counts = {
        title: confusion_counts(test.labels, attempt.predictions[attempt.layer], len(test.classes))
        for title, attempt in (("pretrained", pretrained), ("random start", baseline))
    }
    write_json(folder / "results.json", results)
    plot_confusion(folder / "confusion.png", counts, test.classes)
    return results


def _named_layers(source: StoredRun, protocol: Protocol) -> tuple[str, ...]:
    """In the backbone's order."""
    if protocol.layers == ("all",):
        return tuple(source.layers)
    for layer in protocol.layers:
        source.require_layer(layer, "--layers")
    return tuple(layer for layer in source.layers if layer in protocol.layers)
