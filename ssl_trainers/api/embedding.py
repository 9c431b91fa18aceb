"""`embed`."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.outputs import results_file
from ssl_trainers.core.runtime import Compute
from ssl_trainers.evaluation.features import feature_extractor
from ssl_trainers.evaluation.stored import StoredRun
from ssl_trainers.files import PathLike, atomic_path
from ssl_trainers.models.catalog import FEATURES

_FORMAT_VERSION = 1


def embed(
    run: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    layer: str = FEATURES,
    **compute: Any,
) -> Path:
    """Write the HDF5 file `out`, with `emb` [N, D] and `paths` [N]. Returns its path."""
    import h5py

    source = StoredRun(run, Compute.parse(compute), checkpoint)
    source.require_layer(layer, "--layer")
    path = results_file(out)
    images = source.open_data(data, image_root)
    loaded = source.load()
    with atomic_path(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(format_version=_FORMAT_VERSION, layer=layer, step=source.checkpoint.step)
        names = [name.encode("utf-8", "surrogateescape") for name in images.paths]
        file.create_dataset("paths", data=names, dtype=h5py.string_dtype())
        row = 0
        for outputs in feature_extractor(loaded, [layer]).batches(loaded.weights, images):
            vectors = outputs[layer]
            stored = file.require_dataset("emb", (len(images), vectors.shape[1]), "float32")
            stored[row : (row := row + len(vectors))] = vectors
    return path
