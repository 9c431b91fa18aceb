"""`embed`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.api.outputs import absolute, results_file
from ssl_trainers.console import log
from ssl_trainers.core.runtime import Compute
from ssl_trainers.core.settings import divide
from ssl_trainers.datasets.decode import Size
from ssl_trainers.datasets.embeddings import FORMAT_VERSION
from ssl_trainers.datasets.image_set import UNLABELLED
from ssl_trainers.datasets.listing import NO_CLASS
from ssl_trainers.errors import UserError
from ssl_trainers.evaluation.augmented import Embedding
from ssl_trainers.evaluation.features import feature_extractor
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.files import PathLike, atomic_path
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import pre_crop_size
from ssl_trainers.trainers.metric_config import MetricConfig


def embed(
    run: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    layer: str | None = None,
    **settings: Any,
) -> Path:
    """Write the HDF5 file `out`, with `emb` [N, D], `paths` and `identities`. Returns its path."""
    import h5py

    own, compute = divide(settings | {"layer": layer}, Embedding, Compute)
    options, source = Embedding.parse(own), StoredRun(run, Compute.parse(compute), checkpoint)
    layer = options.layer or (*source.trainer.own_layers, FEATURES)[0]
    source.require_layer(layer, "--layer", source.trainer.own_layers)
    path = results_file(out)
    size = source.record.data.height, source.record.data.width
    images = source.open_data(data, image_root, _stored_size(source, options, size))
    views = options.views(size, images.size)
    loaded = source.load()
    extract = feature_extractor(loaded, [layer], batch_size=options.batch_size)
    streams = [
        extract.batches(loaded.weights, images, None if source.takes_videos else view, quiet=n > 0)
        for n, view in enumerate(views.values())
    ]
    notes = {"data": absolute(data), "image_root": absolute(image_root)}
    if isinstance(source.config, MetricConfig) and layer in source.trainer.own_layers:
        notes["metric"] = source.config.metric
    with atomic_path(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, layer=layer, step=source.checkpoint.step)
        file.attrs.update({k: np.bytes_(os.fsencode(note)) for k, note in notes.items() if note})
        file["augmentation_types"] = np.array([name.encode() for name in views])
        _write_texts(file, "paths", images.paths)
        if images.classes:
            names = (NO_CLASS if n == UNLABELLED else images.classes[n] for n in images.labels)
            _write_texts(file, "identities", names)
        start = 0
        for outputs in zip(*streams, strict=True):
            vectors = [output[layer] for output in outputs]
            rows = slice(start, start := start + len(vectors[0]))
            shape = len(images), vectors[0].shape[1]
            file.require_dataset("emb", shape, "float32")[rows] = options.combined(vectors)
            if len(views) > 1:
                file.require_dataset("emb_aug", (len(views), *shape), "float32")[:, rows] = vectors
    return path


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
