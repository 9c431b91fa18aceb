"""`evaluate`."""

from typing import Any

from ssl_trainers.api.outputs import results_folder
from ssl_trainers.api.scoring import score
from ssl_trainers.core.runtime import Compute
from ssl_trainers.errors import UserError
from ssl_trainers.evaluation.measure import class_probabilities, measure
from ssl_trainers.evaluation.scores import classification_scores, confusion_counts
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.files import PathLike, write_json
from ssl_trainers.report.confusion import plot_confusion
from ssl_trainers.trainers.gan import Adversarial
from ssl_trainers.trainers.supervised import Supervised
from ssl_trainers.trainers.video_supervised import VideoSupervised


def evaluate(
    run: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    ten_crop: bool = False,
    **compute: Any,
) -> dict[str, Any]:
    """Score the run on `data` by its method's own measure. Returns `out`/results.json."""
    source = StoredRun(run, Compute.parse(compute), checkpoint)
    is_classifier = isinstance(source.trainer, Supervised | VideoSupervised)
    if ten_crop and not isinstance(source.trainer, Supervised):
        raise UserError(
            f"--ten-crop is for classifiers of images; {run} is a run of {source.record.method}."
        )
    if isinstance(source.trainer, Adversarial):
        # By the extractor that the run tracks; `score` offers the others.
        settings = {"checkpoint": checkpoint, "image_root": image_root, **compute}
        return score(data, run, out, extractor="light", **settings)
    folder = results_folder(out)
    images = source.trainer.measured_examples(source.open_data(data, image_root))
    if is_classifier:
        (probabilities,) = class_probabilities(source.load(), images, ten_crop).values()
        predictions = probabilities.argmax(axis=1)
        results = classification_scores(images.labels, predictions, images.classes)
        counts = confusion_counts(images.labels, predictions, len(images.classes))
        plot_confusion(folder / "confusion.png", {"accuracy": counts}, images.classes)
    elif not (results := measure(source.load(), images)):
        raise UserError(f"{source.record.method} has no measure of its own. Use 'transfer'.")
    results |= {"test_images": len(images), "checkpoint_step": source.checkpoint.step}
    write_json(folder / "results.json", results)
    return results
