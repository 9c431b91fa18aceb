"""A run exports one of its networks, with pixel values as they are decoded."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ssl_trainers.core.method.batch import Batch, to_unit_range
from ssl_trainers.core.method.encoder import as_vectors
from ssl_trainers.datasets.decode.levels import lows_and_spans
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.poses.people import BEYOND_JOINTS, CONTEXT
from ssl_trainers.evaluators.protocols import generated_classes
from ssl_trainers.preprocess.resample import fitted
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import Tensor, ops

_TRIAL_BATCH = 3


OtherSizes = Literal["native", "fitted"]


class Subject(NamedTuple):
    function: Callable[..., Tensor]
    trial_inputs: dict[str, np.ndarray]  # by name, in the order of the function's arguments
    output: str
    notes: dict[str, Any]
    other_sizes: tuple[OtherSizes, ...] = ()  # the ways in which it may take them, the best first

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: values.shape[1:] for name, values in self.trial_inputs.items()}

    def on_other_sizes(self, way: OtherSizes | None) -> Callable[..., Tensor]:
        """Return a function that runs on images as they are, or first fits them to its size."""
        if way != "fitted":
            return self.function
        _, height, width, _ = self.trial_inputs["images"].shape
        stretch = self.notes["image_fit"] == "stretch"
        is_cubic = self.notes["interpolation"] == "bicubic"
        return lambda images: self.function(fitted(images, (height, width), stretch, is_cubic))


def backbone(run: StoredRun, layer: str, size: Size | None) -> Subject:
    """A `size` that is asked for is the only one."""

    def features(images: Tensor) -> Tensor:
        return as_vectors(run.trainer.feature_maps(images)[layer])

    subject = _of_images(run, features, "features", run.input_size(size), {"layer": layer})
    ways = () if size or run.takes_videos else ("native", *subject.other_sizes)
    return subject._replace(other_sizes=ways)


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
    """A conditional generator has a second input, which is one-hot."""
    trainer: Any = run.trainer
    lows, spans = _ranges(run)

    def images(*inputs: Tensor) -> Tensor:
        latents = ops.concatenate(inputs, axis=1) if names else inputs[0]
        return trainer.generate(latents) * (spans / 2) + (lows + spans / 2)

    shape = _TRIAL_BATCH, trainer.latent_size
    inputs = {"latents": np.random.default_rng(0).standard_normal(shape, np.float32)}
    if not (names := list(generated_classes(trainer))):
        return Subject(images, inputs, "images", _reading(run))
    is_chosen = np.arange(_TRIAL_BATCH)[:, None] % len(names) == np.arange(len(names))
    inputs["classes"] = is_chosen.astype(np.float32)
    return Subject(images, inputs, "images", _reading(run) | {"classes": names})


def refiner(run: StoredRun) -> Subject:
    """It takes crops of people, and their poses in the crops' pixels, and tests mirrored too."""
    trainer: Any = run.trainer
    skeleton, size = trainer.skeleton, run.input_size(None)
    used = np.array([(1, 1, is_used) for is_used in skeleton.used], np.float32)

    def refined(pixels: Tensor, poses: Tensor) -> Tensor:
        found = trainer.refined(to_unit_range(pixels, 255), poses * used, flip_test=True)
        return ops.where(used[:, 2:] > 0, found, poses)

    random = np.random.default_rng(0)
    pixels = 255 * random.random((_TRIAL_BATCH, *size, 3), np.float32)
    poses = random.random((_TRIAL_BATCH, len(skeleton), 3)) * (size[1], size[0], 1)
    poses[..., 2] = poses[..., 2] > 0.2
    notes = {"joints": list(skeleton.names), "crop_over_joints": CONTEXT * BEYOND_JOINTS}
    return Subject(refined, {"images": pixels, "poses": poses.astype(np.float32)}, "refined", notes)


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
    # Crops and tiles keep their scale, so only a scaled image can be fitted to the size.
    is_scaled = run.record.data.fit == "scale" and not frames
    ways: tuple[OtherSizes, ...] = ("fitted",) if is_scaled else ()
    return Subject(
        of_pixels, {"images": lows + spans * shares}, output, notes | _reading(run), ways
    )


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
        "interpolation": run.config.image_interpolation or "bilinear",
    }
