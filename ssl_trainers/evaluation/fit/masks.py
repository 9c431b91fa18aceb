"""For masks, `fit` samples pixels from frozen maps, and learns them with one hidden layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.datasets.decode.masks import resized_mask
from ssl_trainers.datasets.decode.tiling import resized
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.fit.budget import Clock
from ssl_trainers.evaluation.fit.candidates import PRETRAINED
from ssl_trainers.evaluation.fit.encoding import own_backbone, workspace_of
from ssl_trainers.evaluation.fit.model import PIXELS_METHOD, Learned
from ssl_trainers.evaluation.fit.results import Fit, Outcomes, draw_errors, plain_probe_title
from ssl_trainers.evaluation.fit.sets import FitSets
from ssl_trainers.evaluation.frozen_maps import FrozenMaps
from ssl_trainers.metrics.segmentation import confusion_of, mask_metrics
from ssl_trainers.preprocess.views import View
from ssl_trainers.tasks.base import Model, Task
from ssl_trainers.tasks.masks.pixels import MASKS, Pixels, hidden_head, linear_head, sum_of_heads
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.utils.console import activity, log, quietly, with_progress

_INGREDIENTS = "all layers and encoders, on crops and mirror images", "a hidden layer"
_PIXELS, _LINEAR_PIXELS, _STEPS = 30_000, 5000, 800  # for the usual time; they follow the effort
_USUAL_MINUTES, _EFFORTS = 3, (0.2, 2)
_VIEWS_PER_MINUTE, _MOST_VIEWS, _PER_VIEW, _LEAST_CROP = 80, 16, (4, 1000), 0.65
_HIDDEN, _LINEAR_SHARE = 64, 0.5
_MIRRORED_SHARE = 0.75  # of the mIoU; if mirror images score less, left and right are classes
_PRETRAINING_SHARE = 0.6  # of the time, if there is no other encoder
_EARLY_MAPS = 3  # of a further encoder; the first knows what things are, and these add the edges
_TESTED_AT_ONCE = 4  # images, whose maps then serve all the heads

Views = Sequence[Pixels]  # the whole images first; those at odd places are mirror images


def fit_masks(
    task: Task, given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock
) -> Fit:
    labelled, minutes = sets.labelled, clock.total / 60
    effort = float(np.clip(minutes / _USUAL_MINUTES, *_EFFORTS))
    maps = FrozenMaps(runtime.start(), _branches(given, sets, runtime, clock), max(labelled.size))
    examples = task.training_examples(labelled)
    count = int(np.clip(_VIEWS_PER_MINUTE * minutes // len(examples), 1, _MOST_VIEWS))
    log.info(f"Encoding {count} views of each of {len(examples):,} labelled images or tiles")
    per_view = int(np.clip(_PIXELS * min(effort, 1) // (count * len(examples)), *_PER_VIEW))
    samples = [maps.sample(_view(examples, n), per_view, n) for n in range(count)]
    owners = np.repeat(np.arange(len(labelled)), getattr(labelled, "tile_counts", 1))

    def views_of(positions: np.ndarray) -> Views:
        own = np.flatnonzero(np.isin(owners, positions))
        return [Pixels.joined([by_example[n] for n in own]) for by_example in samples]

    def learn(positions: np.ndarray) -> list[Arrays]:
        return _heads(views_of(positions), maps, len(task.names(examples.info())), effort)

    by_fold, models = [], []
    for number, ((train, _), split) in enumerate(zip(sets.folds, sets.splits, strict=True), 1):
        with activity(f"Learning without fold {number} of {len(sets.folds)}"):
            heads = list(map(maps.model, learn(train)))
        by_fold.append(_tested(task, heads, split.test, labelled))
        models.append(heads[-1])
    with activity("Learning from all the masks"):
        final = learn(np.arange(len(labelled)))
    tested = sets.validation and _tested(
        task, list(map(maps.model, final)), sets.validation, labelled
    )
    first = next(iter(maps.branches.values())).branch
    outcomes = {
        title: Outcomes([fold[n] for fold in by_fold], tested[n] if tested else None)
        for n, title in enumerate([plain_probe_title(first), *_INGREDIENTS])
    }
    draw = partial(draw_errors, task=task, splits=sets.splits, models=models)
    model = Learned(PIXELS_METHOD, *maps.stored(final[-1]), {})
    pooled = 0 if given else sum(map(len, sets.pools))
    return Fit(model, outcomes, pooled, partial(draw, by_fold=[fold[-1] for fold in by_fold]))


def _branches(
    given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock
) -> dict[str, TrainedBranch]:
    """Downloaded encoders see their full size, for the edges' sake."""
    branches, size = {}, sets.labelled.size
    for number, one in enumerate(given, 1):
        one = one.at_its_full_size().for_masks(size)
        early = one.changed(layers=one.branch.layers[:_EARLY_MAPS])
        branches[f"encoder{number:02d}"] = early if number > 1 else one
    if not given:
        folder = workspace_of(given, sets, runtime, clock)
        own = own_backbone(folder, sets, _PRETRAINING_SHARE * clock.total, runtime)
        branches[PRETRAINED] = own.for_masks(size)
    # The name puts it last, so that the first encoder's maps are the first columns.
    return branches | {"raw": TrainedBranch.of_the_image(sets.labelled)}


def _view(examples: ImageSet, number: int) -> ImageSet:
    """Views 0 and 1 are whole, and the others are random crops. Odd ones are mirrored."""
    if not number:
        return examples
    random, size = generator(number, Purpose.KEYS), np.array(examples.size)
    images, masks = [], []
    for position, row in enumerate(examples.rows):
        extent = np.rint(size * (random.uniform(_LEAST_CROP, 1) if number > 1 else 1)).astype(int)
        top, left = random.integers(size - extent + 1)
        view = View(top, left, extent[0], extent[1], mirrored=number % 2 == 1)
        images.append(resized(view.cut(examples.raw(np.array([position]))[0]), examples.size, True))
        mask = view.cut(examples.annotations[MASKS][row][..., None])[..., 0]
        masks.append(resized_mask(np.ascontiguousarray(mask), examples.size))
    cut = examples.like(np.stack(images))
    return replace(cut, annotations={MASKS: np.stack(masks)}, target_info=examples.target_info)


def _heads(views: Views, maps: FrozenMaps, classes: int, effort: float) -> list[Arrays]:
    """Return the head of a plain probe on the first encoder's last map, and of each ingredient."""
    layers = len(next(iter(maps.branches.values())).branch.layers)
    last_map = slice(sum(maps.widths[: layers - 1]), sum(maps.widths[:layers]))
    count = int(_LINEAR_PIXELS * effort)
    plain = linear_head(views[0].thinned(count), classes, last_map)
    if len(views) > 1 and not _survives_mirroring(plain, views, classes):
        views = views[::2]
    pixels = Pixels.joined(views)
    linear = linear_head(pixels.thinned(count), classes)
    hidden = hidden_head(pixels, classes, maps.widths, _HIDDEN, int(_STEPS * effort))
    return [plain, linear, sum_of_heads(hidden, linear, _LINEAR_SHARE)]


def _survives_mirroring(head: Arrays, views: Views, classes: int) -> bool:
    """Compare a linear head of the whole images on their mirrored and their unmirrored crops."""

    def mean_iou(pixels: Pixels) -> float:
        predicted = (pixels.features.astype(np.float32) @ head["kernel"] + head["bias"]).argmax(
            axis=1
        )
        return mask_metrics(confusion_of(pixels.classes, predicted, classes))["mIoU"]

    plain, mirrored = (Pixels.joined(views[start + 2 :: 2] or [views[start]]) for start in (0, 1))
    return mean_iou(mirrored) >= _MIRRORED_SHARE * mean_iou(plain)


def _tested(
    task: Task, models: Sequence[Model], images: ImageSet, labelled: ImageSet
) -> list[np.ndarray]:
    """Return each model's rows for `images`, which are encoded only once."""
    data, found = labelled.info(), []
    parts = np.split(np.arange(len(images)), range(_TESTED_AT_ONCE, len(images), _TESTED_AT_ONCE))
    for part in with_progress(parts, f"Testing on {len(images):,} images", len(parts)):
        with quietly():
            found.append([task.test(model, images.subset(part), data) for model in models])
    return list(map(np.concatenate, zip(*found, strict=True)))
