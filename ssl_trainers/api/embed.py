"""`embed` and `features`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.api.outputs import results_file
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide, refuse_unknown
from ssl_trainers.core.method.features import feature_extractor
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.datasets.decode.pillow import Size
from ssl_trainers.datasets.embeddings import FORMAT_VERSION
from ssl_trainers.datasets.hdf5 import new_hdf5
from ssl_trainers.datasets.image_set import UNLABELLED
from ssl_trainers.datasets.loading.images import native_shape, open_images
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.evaluation.augmented import Embedding
from ssl_trainers.evaluation.extractors import open_extractor
from ssl_trainers.evaluators.generation.extractors import names_extractor
from ssl_trainers.preprocess.views import pre_crop_size
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute


def embed(
    run: PathLike,
    data: Data,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    layer: str | None = None,
    **settings: Any,
) -> Path:
    """Write the HDF5 file `out`, with `emb` [N, D], `paths` and `identities`. Returns its path.

    `run` may be a name on Hugging Face.
    """
    path = results_file(out, "embed", [run, data, checkpoint, image_root])
    job = _Job(run, data, checkpoint, image_root, settings | {"layer": layer})
    source, images, views = job.source, job.images, job.views
    notes = {"data": images.source, "image_root": absolute(image_root)}
    if isinstance(source.config, MetricConfig) and job.layer in source.trainer.own_layers:
        notes["metric"] = source.config.metric
    with new_hdf5(path) as (file, require_written):
        file.attrs.update(format_version=FORMAT_VERSION, layer=job.layer, step=source.step)
        file.attrs.update({k: np.bytes_(os.fsencode(note)) for k, note in notes.items() if note})
        file["augmentation_types"] = np.array([name.encode() for name in views])
        _write_texts(file, "paths", images.paths)
        if images.classes:
            names = (NO_CLASS if n == UNLABELLED else images.classes[n] for n in images.labels)
            _write_texts(file, "identities", names)
        start = 0
        for vectors in job.batches():
            require_written()
            rows = slice(start, start := start + len(vectors[0]))
            shape = len(images), vectors[0].shape[1]
            file.require_dataset("emb", shape, "float32")[rows] = job.options.combined(vectors)
            if len(views) > 1:
                file.require_dataset("emb_aug", (len(views), *shape), "float32")[:, rows] = vectors
    return path


def features(
    run: PathLike,
    data: Data,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Any,
) -> np.ndarray:
    """What `embed` would write as `emb`: float32 [N, D], in the order of `data`.

    `run` may also be `inception` or `light`, the extractors of `score`.
    """
    if names_extractor(run):
        return _by_extractor(str(run), data, image_root, settings)
    job = _Job(run, data, checkpoint, image_root, settings)
    return np.concatenate([job.options.combined(vectors) for vectors in job.batches()])


class _Job:
    """Everything is opened and checked at once; `batches` starts the engine."""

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

    def batches(self) -> Iterator[list[np.ndarray]]:
        """The vectors of each view."""
        loaded, is_video = self.source.load(), self.source.takes_videos
        extract = feature_extractor(
            loaded.engine, loaded.networks, [self.layer], batch_size=self.options.batch_size
        )
        streams = [
            extract.batches(loaded.weights, self.images, None if is_video else view, quiet=n > 0)
            for n, view in enumerate(self.views.values())
        ]
        for outputs in zip(*streams, strict=True):
            yield [output[self.layer] for output in outputs]


def _by_extractor(
    name: str, data: Data, image_root: PathLike | None, settings: dict[str, Any]
) -> np.ndarray:
    """Pictures at their typical size; channels after the third are dropped."""
    refuse_unknown(settings, ["batch_size", *ImageSettings.fields(), *Compute.fields()])
    own, reading, machine = divide(settings, Embedding, ImageSettings, Compute)
    config, compute = Config.parse(reading), Compute.parse(machine)
    source = own_data(as_source(data, reading), config)
    height, width, count = native_shape(source, image_root)
    kept = config.image_channels or ((1, 2, 3) if count > 3 else ())
    how = replace(config.reading, pixels=config.image_kind or "picture", channels=kept)
    images = open_images(
        source, (height, width), reading=how, image_root=image_root, cache_gb=compute.cache_gb
    )
    extractor = open_extractor(name, compute)
    extractor.require_channels(images.pixels.shape[-1])
    extract = extractor.compile(compute.start(), Embedding.parse(own).batch_size)
    return extract(extractor.weights, images)["features"]


def _stored_size(source: StoredRun, options: Embedding, size: Size) -> Size | None:
    if source.takes_videos and (options.flip_augment or options.crop_augment):
        raise UserError("--flip-augment and --crop-augment are for images. Leave them out.")
    if not isinstance(config := source.config, MetricConfig):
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
