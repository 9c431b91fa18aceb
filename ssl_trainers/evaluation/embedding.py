"""`embed` chooses the views of each image here, encodes them, and writes the file."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import Settings, divide, refuse_unknown, setting
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.embeddings import FORMAT_VERSION
from ssl_trainers.datasets.hdf5 import new_hdf5
from ssl_trainers.datasets.image_set import UNLABELLED
from ssl_trainers.datasets.loading.images import native_shape, open_images
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.evaluation.extractors import open_extractor
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.preprocess.views import View, pre_crop_size
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute


class Embedding(Settings):
    layer: str | None = setting(
        None, "conv1, conv2, ...; by default features, the last one's mean, or metric's emb"
    )
    batch_size: int | None = setting(None, "images at once; by default by their size", at_least=1)
    image_size: tuple[int, ...] | None = setting(
        None,
        "a side, or a height and a width; by default the run's, or 224",
        at_least=8,
        at_most=4096,
    )
    per_tile: bool = setting(False, "a row for each tile of a large image, not their mean")
    flip_augment: bool = setting(False, "embed the mirror image too")
    crop_augment: Literal["center", "avgpool", "five"] | None = setting(
        None, "enlarge to the pre-crop size, then take the centre, all of it, or five crops"
    )
    aggregator: Literal["mean", "normalized_mean"] | None = setting(
        None, "how several views become one"
    )

    def __post_init__(self) -> None:
        several = self.flip_augment or self.crop_augment == "five"
        if several and not self.aggregator:
            raise UserError("Several views need an --aggregator: mean or normalized_mean.")
        if self.aggregator and not several:
            raise UserError(
                "--aggregator combines views. Give --flip-augment or --crop-augment five."
            )

    def views(self, size: Size, stored: Size) -> dict[str, View]:
        """Name the views of `size` in images of `stored`. Flipping precedes cropping."""
        if self.crop_augment in (None, "avgpool"):
            crops: dict[str, View] = {self.crop_augment or "resize": View(0, 0, *stored)}
        else:
            bottom, right = stored[0] - size[0], stored[1] - size[1]
            corners = {"center": (bottom // 2, right // 2)}
            if self.crop_augment == "five":
                corners |= {"top_left": (0, 0), "top_right": (0, right)}
                corners |= {"bottom_left": (bottom, 0), "bottom_right": (bottom, right)}
            crops = {name: View(*corner, *size) for name, corner in corners.items()}
        views = {f"original_{name}": view for name, view in crops.items()}
        for name, view in crops.items() if self.flip_augment else ():
            left = stored[1] - view.width - view.left
            views[f"original_flip_{name}"] = view._replace(left=left, mirrored=True)
        return views

    def combined(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        mean = np.mean(vectors, axis=0)
        return unit_rows(mean) if self.aggregator == "normalized_mean" else mean


@runtime_checkable
class MetricSettings(Protocol):
    """A config that has these belongs to a method whose embeddings are compared by a distance."""

    metric: str
    crop_augment: bool
    augment: bool

    def stored_size(self, size: Size) -> Size: ...


class EmbeddingJob:
    """The job opens and checks everything at once, and starts the engine only to encode."""

    def __init__(
        self,
        run: PathLike,
        data: Data,
        checkpoint: int | PathLike | None,
        image_root: PathLike | None,
        settings: dict[str, Any],
    ) -> None:
        own, reading, compute = divide(settings, Embedding, ImageSettings, Compute)
        self.options = options = Embedding.parse(own)
        sources = Sources(as_source(data, reading), image_root=absolute(image_root))
        self._image_root = sources.image_root
        asked = as_size(options.image_size)
        self.source = source = open_run_or_weights(
            run, Compute.parse(compute), checkpoint, sources, reading, asked
        )
        self.layer = source.feature_layer(options.layer)
        size = source.input_size(asked)
        images = source.open_data(
            sources.data, image_root, _stored_size(source, options, size) or size
        )
        self.images = images.each_tile() if options.per_tile else images
        self.views = options.views(size, images.size)

    def features(self) -> np.ndarray:
        loaded = self.source.load(self.source.compute.start_shared())
        return np.concatenate([self.options.combined(vectors) for vectors in self.batches(loaded)])

    def write(self, path: Path) -> None:
        source, images, views = self.source, self.images, self.views
        loaded = source.load_shared(path, images.source, self.options)
        if loaded.engine.inference_workers > 1 and not loaded.engine.cluster.is_chief:
            deque(self.batches(loaded), maxlen=0)  # Only the chief writes.
            return
        notes = {"data": images.source, "image_root": self._image_root}
        if isinstance(source.config, MetricSettings) and self.layer in source.trainer.own_layers:
            notes["metric"] = source.config.metric
        with new_hdf5(path) as (file, require_written):
            file.attrs.update(format_version=FORMAT_VERSION, layer=self.layer, step=source.step)
            file.attrs.update(
                {k: np.bytes_(os.fsencode(note)) for k, note in notes.items() if note}
            )
            file["augmentation_types"] = np.array([name.encode() for name in views])
            _write_texts(file, "paths", images.paths)
            if images.classes:
                names = (NO_CLASS if n == UNLABELLED else images.classes[n] for n in images.labels)
                _write_texts(file, "identities", names)
            start = 0
            for vectors in self.batches(loaded):
                require_written()
                rows = slice(start, start := start + len(vectors[0]))
                shape = len(images), vectors[0].shape[1]
                file.require_dataset("emb", shape, "float32")[rows] = self.options.combined(vectors)
                if len(views) > 1:
                    file.require_dataset("emb_aug", (len(views), *shape), "float32")[:, rows] = (
                        vectors
                    )

    def batches(self, loaded: LoadedRun) -> Iterator[list[np.ndarray]]:
        """Yield the vectors of each view, for a few images at a time."""
        is_video = self.source.takes_videos
        encoder = replace(loaded.encoder([self.layer]), batch_size=self.options.batch_size)
        streams = [
            encoder.batches(loaded.engine, self.images, None if is_video else view, quiet=n > 0)
            for n, view in enumerate(self.views.values())
        ]
        for outputs in zip(*streams, strict=True):
            yield [output[self.layer] for output in outputs]


def features_by_extractor(
    name: str, data: Data, image_root: PathLike | None, settings: dict[str, Any]
) -> np.ndarray:
    """Read pictures at their typical size, without the channels after the third."""
    refuse_unknown(settings, ["batch_size", *ImageSettings.fields(), *Compute.fields()])
    own, reading, machine = divide(settings, Embedding, ImageSettings, Compute)
    config, compute = Config.parse(reading), Compute.parse(machine)
    source = own_data(as_source(data, reading), config)
    height, width, count = native_shape(source, image_root, config.reading)
    kept = config.image_channels or ((1, 2, 3) if count > 3 else ())
    how = replace(config.reading, pixels=config.image_kind or "picture", channels=kept)
    images = open_images(
        source, (height, width), reading=how, image_root=image_root, cache_gb=compute.cache_gb
    )
    extractor = open_extractor(name, compute)
    extractor.require_channels(images.pixels.shape[-1])
    encoder = replace(extractor.encoder, batch_size=Embedding.parse(own).batch_size)
    return encoder(compute.start_shared(), images)["features"]


def _stored_size(source: StoredRun, options: Embedding, size: Size) -> Size | None:
    if source.takes_videos and (options.flip_augment or options.crop_augment):
        raise UserError("--flip-augment and --crop-augment are for images. Leave them out.")
    if not isinstance(config := source.config, MetricSettings):
        return pre_crop_size(size) if options.crop_augment else None
    trained_on_crops = config.crop_augment and not config.augment
    if trained_on_crops != bool(options.crop_augment):
        log.warning(
            "Only one of training and embedding crops, so the images' scale differs between them. "
            + ("Give --crop-augment center." if trained_on_crops else "Leave out --crop-augment.")
        )
    if not options.crop_augment:
        return None
    return config.stored_size(size) if trained_on_crops else pre_crop_size(size)


def _write_texts(file: Any, name: str, texts: Iterable[str]) -> None:
    import h5py

    encoded = [text.encode("utf-8", "surrogateescape") for text in texts]
    file.create_dataset(name, data=encoded, dtype=h5py.string_dtype())
