"""A run exports its backbone, classifier or generator, with pixel values as they are decoded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.encoder import as_vectors
from ssl_trainers.datasets.decode.levels import lows_and_spans
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import Tensor, ops

_TRIAL_BATCH = 3


class Subject(NamedTuple):
    function: Callable[[Tensor], Tensor]
    names: tuple[str, str]  # of its input and its output
    trial_inputs: np.ndarray
    notes: dict[str, Any]


def backbone(run: StoredRun, layer: str, size: Size) -> Subject:
    def features(images: Tensor) -> Tensor:
        return as_vectors(run.trainer.feature_maps(images)[layer])

    return _of_images(run, features, "features", size, {"layer": layer})


def classifier(run: StoredRun) -> Subject:
    trainer: Any = run.trainer
    unused: Any = None

    def probabilities(images: Tensor) -> Tensor:
        return trainer.probabilities(Batch(images, unused, unused))

    task = run.task
    names = {"classes" if task.has_classes else "targets": list(task.names(run.record.data))}
    info = run.record.data.target_info
    notes = names | {key: info[key] for key in ("thresholds", "colours", "window") if key in info}
    return _of_images(run, probabilities, task.output_name, run.input_size(None), notes)


def generator(run: StoredRun) -> Subject:
    trainer: Any = run.trainer
    lows, spans = _ranges(run)

    def images(latents: Tensor) -> Tensor:
        return trainer.generate(latents) * (spans / 2) + (lows + spans / 2)

    shape = _TRIAL_BATCH, trainer.latent_size
    latents = np.random.default_rng(0).standard_normal(shape, np.float32)
    return Subject(images, ("latents", "images"), latents, _reading(run))


def _of_images(
    run: StoredRun,
    function: Callable[[Tensor], Tensor],
    output: str,
    size: Size,
    notes: dict[str, Any],
) -> Subject:
    lows, spans = _ranges(run)

    def of_pixels(pixels: Tensor) -> Tensor:
        shares = (pixels - lows) / spans
        return function(2 * (ops.clip(shares, 0.0, 1.0) if run.record.data.levels else shares) - 1)

    frames = [run.record.settings["frames"]] if run.takes_videos else []
    shares = np.random.default_rng(0).random((_TRIAL_BATCH, *frames, *size, len(lows)), np.float32)
    return Subject(of_pixels, ("images", output), lows + spans * shares, notes | _reading(run))


def _ranges(run: StoredRun) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's black, and the span from there to white."""
    data = run.record.data
    lows, spans = lows_and_spans(data.levels or (0, data.white) * data.channels)
    return lows.astype(np.float32), spans.astype(np.float32)


def _reading(run: StoredRun) -> dict[str, Any]:
    lows, spans = _ranges(run)
    fit = run.record.data.fit
    is_stretched = run.config.stretch or (run.task.opening.get("uncropped") and fit == "scale")
    return {
        "pixel_ranges": np.stack([lows, lows + spans], axis=1).tolist(),
        "image_channels": list(run.config.image_channels) or None,
        "image_fit": "stretch" if is_stretched else fit,
    }
