"""`embed` writes a run's features to a file, and `features` returns them as an array."""

from pathlib import Path
from typing import Unpack

import numpy as np

from ssl_trainers.core.config.keywords import EmbedKeywords, FeaturesKeywords
from ssl_trainers.core.config.own_data import Data
from ssl_trainers.core.state.output_guard import results_file
from ssl_trainers.evaluation.embedding import EmbeddingJob, features_by_extractor
from ssl_trainers.evaluators.generation.extractors import names_extractor
from ssl_trainers.utils.files import PathLike


def embed(
    run: PathLike,
    data: Data,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    layer: str | None = None,
    **settings: Unpack[EmbedKeywords],
) -> Path:
    """Write the HDF5 file `out`, with `emb` [N, D], `paths` and `identities`. Returns its path.

    `run` may be a name on Hugging Face.
    """
    path = results_file(out, "embed", [run, data, checkpoint, image_root])
    EmbeddingJob(run, data, checkpoint, image_root, {**settings, "layer": layer}).write(path)
    return path


def features(
    run: PathLike,
    data: Data,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[FeaturesKeywords],
) -> np.ndarray:
    """Return what `embed` would write as `emb`: float32 [N, D], in the order of `data`.

    `run` may also be `inception` or `light`, the extractors of `score`.
    """
    if names_extractor(run):
        return features_by_extractor(str(run), data, image_root, dict(settings))
    return EmbeddingJob(run, data, checkpoint, image_root, dict(settings)).features()
