"""A finished run's features are shown as a t-SNE plot and in TensorBoard's projector."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers.core.logs.montage import image_montage
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.metrics.geometry import spread, unit_rows
from ssl_trainers.utils.cores import one_thread
from ssl_trainers.utils.figures import figure_pixels, series_look, shortened, styled
from ssl_trainers.utils.files import atomic_path, write_png, write_text

_FEWEST_STEPS = 100  # a shorter run has learned little, and would wait for the plot
_FEWEST_POINTS, _MOST_POINTS = 10, 500
_MOST_NAMED_CLASSES = 20
_THUMBNAIL, _LARGEST_SPRITE = 64, 8192  # pixels; the second is the projector's limit
_THUMBNAIL_CELLS, _AT_ONCE = 16, 64


def illustrate(
    board: Path, features: np.ndarray, images: ImageSet, step: int
) -> dict[str, Montage]:
    """Write the projector's files into the TensorBoard folder `board`, and draw the plot."""
    thumbnails = _thumbnails(images)
    _write_projector(board, features, images, thumbnails)
    if step < _FEWEST_STEPS or len(features) < _FEWEST_POINTS or spread(features) < 1e-6:
        return {}
    shown = evenly_spaced(len(features), _MOST_POINTS)
    points = _tsne(unit_rows(features[shown]))
    return {"features/tsne": _plot(points, images.subset(shown), thumbnails[shown])}


def scatter(embeddings: np.ndarray, images: ImageSet) -> Montage:
    """Plot the embeddings in two dimensions, through t-SNE if they have more."""
    shown = evenly_spaced(len(images), _MOST_POINTS)
    points, images = embeddings[shown], images.subset(shown)
    if points.shape[1] > 2 and len(points) >= _FEWEST_POINTS and np.ptp(points, axis=0).any():
        points = _tsne(points)
    return _plot(np.pad(points, ((0, 0), (0, 1)))[:, :2], images, _thumbnails(images))


def _thumbnails(images: ImageSet) -> np.ndarray:
    longest = min(_THUMBNAIL, _LARGEST_SPRITE // math.ceil(math.sqrt(len(images))))
    pictures = []
    for block in np.array_split(np.arange(len(images)), math.ceil(len(images) / _AT_ONCE)):
        for picture in map(Image.fromarray, images.pictures(block)):
            picture.thumbnail((longest, longest))
            pictures.append(np.asarray(picture))
    return np.stack(pictures)


def _write_projector(
    board: Path, features: np.ndarray, images: ImageSet, thumbnails: np.ndarray
) -> None:
    from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

    config = ProjectorConfig()
    files = config.embeddings.add(
        tensor_name="features",
        tensor_path="projector/features.tsv",
        metadata_path="projector/images.tsv",
    )
    files.sprite.image_path = "projector/sprite.png"
    files.sprite.single_image_dim.extend(thumbnails.shape[2:0:-1])  # width, height
    with atomic_path(board / files.tensor_path) as scratch:
        np.savetxt(scratch, features, "%.5g", delimiter="\t")
    classes = ["none" if label == UNLABELLED else images.classes[label] for label in images.labels]
    rows = [("class", "path"), *zip(classes, images.paths, strict=True)]
    lines = ("\t".join(" ".join(shortened(text, 200).split()) for text in row) for row in rows)
    write_text(board / files.metadata_path, "".join(f"{line}\n" for line in lines))
    side = math.ceil(math.sqrt(len(thumbnails)))
    write_png(
        board / files.sprite.image_path, image_montage(thumbnails, side, side), compress_level=1
    )
    write_text(board / "projector_config.pbtxt", str(config))


def _tsne(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE  # slow to import

    tsne = TSNE(perplexity=min(30, len(features) / 4), max_iter=400, random_state=0)
    with one_thread():
        return tsne.fit_transform(features)


@styled()
def _plot(points: np.ndarray, images: ImageSet, thumbnails: np.ndarray) -> Montage:
    """Draw the images at their points and, if they have classes, the points coloured by class."""
    from matplotlib.figure import Figure

    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    figure = Figure((11.5 if images.classes else 5, 5), dpi=110)
    left = figure.add_axes((0, 0, 5 / figure.get_figwidth(), 1))
    cells = np.rint(points * (_THUMBNAIL_CELLS - 1)).astype(int)
    grid = np.full((_THUMBNAIL_CELLS**2, *thumbnails.shape[1:]), 255, np.uint8)
    grid[cells[:, 1] * _THUMBNAIL_CELLS + cells[:, 0]] = thumbnails
    left.imshow(image_montage(grid, _THUMBNAIL_CELLS, _THUMBNAIL_CELLS))
    if images.classes:
        right = figure.add_axes((0.44, 0, 0.42, 1))
        right.plot(*(points[images.labels < 0] * [1, -1]).T, ".", color="lightgrey", markersize=6)
        handles = {}
        for label in np.unique(images.labels[images.labels >= 0]):
            look = series_look(label)
            look.update(linestyle="", markersize=4, markeredgewidth=0)
            (handles[label],) = right.plot(*(points[images.labels == label] * [1, -1]).T, **look)
        named = list(handles)[:_MOST_NAMED_CLASSES]
        names = [shortened(images.classes[label], 14) for label in named]
        legend = figure.legend(
            [handles[label] for label in named], names, fontsize=10, markerscale=1.8, handlelength=1
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    for axes in figure.axes:
        axes.set_axis_off()
    return Montage(figure_pixels(figure)[None], 1, 1)
