"""A report shows a run's features on its data: a map of the set, and the maps' main components."""

from dataclasses import replace

import numpy as np
from PIL import Image

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.logs.montage import image_montage
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.engines.base import Engine, Tensors
from ssl_trainers.evaluation.curation.descriptions import Describer
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.evaluation.fit.model import METHODS
from ssl_trainers.evaluation.fit.sets import pool_size, sampled_rows
from ssl_trainers.evaluators.feature_space import scatter
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted

MAP, COMPONENTS = "features-tsne", "features-components"
_MAPPED, _FEW, _SHOWN = 500, 32, 8  # images; few are read if they are large, or no map is needed
_FEWEST_CELLS, _SIDE = 7, 112  # along a side of a feature map; pixels


def feature_pictures(run: RunFolder, has_map: bool) -> dict[str, np.ndarray]:
    """Return uint8 pictures by kind. Without a backbone for images, or its data, there are none."""
    record = run.read()
    branches = (record.settings.get("branches") or {}).values()
    networks = [record.settings, *(one["architecture"] or {} for one in branches)]
    # A report runs none of the user's code.
    if any(map(is_dotted, [record.method, *(one.get("model") for one in networks)])):
        return {}
    try:
        with quietly():
            return _pictures(run, has_map)
    except (UserError, OSError) as error:
        log.info(f"The report has no pictures of the features of {run.path}. {error}")
        return {}


def _sample(run: RunFolder, count: int, with_classes: bool) -> ImageSet:
    """Of a fitted model's pool, these are images whose features `fit` has cached."""
    record, results = run.read(), run.results()
    source = results.get("unlabelled_data") or record.sources.data
    most = _FEW if record.data.fit == "tile" else count
    if record.method in METHODS:
        most = pool_size(record.settings.get("minutes") or 0)
        count = min(count, max(results.get("pool_images", 0), record.data.count))
    reader = Reader.of_run(record, {}, Compute.cache_gb)
    if listing := reader.list(source, with_classes):
        source += " (a sample)"  # Under the set's name, it would replace the whole in the cache.
    images = reader.open(
        source, listing, lambda names: sampled_rows(source, names, np.arange(len(names)), most)
    )
    lowest = np.argsort(images.checksums[images.rows], kind="stable")[:count]
    return random_subset(images.subset(np.sort(lowest)).each_tile(), count)


def _pictures(run: RunFolder, has_map: bool) -> dict[str, np.ndarray]:
    record = run.read()
    if not ((is_fit := record.method in METHODS) or _has_image_backbone(run)):
        return {}
    images = _sample(run, _FEW if has_map else _MAPPED, bool(record.data.classes) and not is_fit)
    if is_fit:
        describer = Describer.of_fit(run, Compute())
    else:
        describer = Describer(Compute().start(), [TrainedBranch.open(str(run.path))])
    pictures = {}
    if not has_map:
        vectors, _, probabilities = describer.describe([images], None)
        if probabilities is not None and record.data.classes:
            images = replace(images, labels=probabilities.argmax(1), classes=record.data.classes)
        pictures[MAP] = map_of(images, vectors)
    by_class = np.argsort(images.labels, kind="stable")
    shown = images.subset(by_class[evenly_spaced(len(images), _SHOWN)])
    if (maps := _feature_maps(describer.engine, describer.branches[0], shown)) is not None:
        pictures[COMPONENTS] = components_beside(shown.pictures(np.arange(len(shown))), maps)
    return pictures


def map_of(images: ImageSet, vectors: np.ndarray) -> np.ndarray:
    """Draw some of the images where t-SNE puts their vectors, and their classes beside them."""
    shown = evenly_spaced(len(images), _MAPPED)
    return scatter(unit_rows(vectors[shown]), images.subset(shown)).images[0]


def _has_image_backbone(run: RunFolder) -> bool:
    has_backbone = any(name.startswith("backbone/") for name in run.checkpoint().names)
    return has_backbone and not run.read().settings.get("frames")


def _feature_maps(engine: Engine, encoder: TrainedBranch, images: ImageSet) -> np.ndarray | None:
    """Return [N, h, w, C] from the last layer whose map is fine enough, or else from the finest."""
    if not (layers := Architecture(**encoder.branch.architecture or {}).layers):
        return None
    branch = replace(encoder.branch, layers=layers)

    def outputs(backbone: object, x: Tensor) -> Tensors:
        maps = [one for one in branch.maps(backbone, x).values() if one.ndim == 4]
        best = max(reversed(maps), key=lambda one: min(one.shape[1], _FEWEST_CELLS), default=x)
        return {"maps": best}

    maps = replace(encoder.encoder_of(outputs), batch_size=len(images))(engine, images)["maps"]
    return maps if maps.shape[1] > 1 else None  # An ONNX file shows only its output.


def components_beside(pictures: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Draw each of `pictures` above its map's first three principal components, as colours."""
    cells = np.nan_to_num(maps.reshape(-1, maps.shape[-1]), posinf=0, neginf=0).astype(float)
    # A transformer has a few patches of enormous length, which would take all three components.
    by_image = unit_rows(cells).reshape(len(maps), -1, maps.shape[-1])
    # So would the differences between whole images, which the map of the set shows already.
    cells = np.vstack(by_image - by_image.mean(axis=1, keepdims=True))
    axes = np.linalg.svd(cells, full_matrices=False)[2][:3]
    colours = Display(stretch=True)(cells @ axes.T).reshape(*maps.shape[:3], 3)
    rows = ((pictures, Image.Resampling.BICUBIC), (colours, Image.Resampling.NEAREST))
    tiles = [
        np.asarray(Image.fromarray(x).resize((_SIDE, _SIDE), how)) for row, how in rows for x in row
    ]
    framed = np.pad(tiles, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return image_montage(framed, 2, len(pictures))
