"""Before a student's first step, its teacher sees the images, within a share of the time."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.state.init_sources import names_weights, open_init, stored_form
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.job import Preparation
from ssl_trainers.datasets.checks.orientation import has_upright_orientation
from ssl_trainers.datasets.image_set import UNLABELLED, DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset, shuffled
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.tasks.base import attached
from ssl_trainers.tasks.registry import task_class
from ssl_trainers.trainers.distill.taught import (
    TEACHER_ANSWERS,
    TEACHER_FEATURES,
    TEACHER_MOMENTS,
    TaughtConfig,
    TeacherInfo,
)
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.teachers import Teacher, open_teacher
from ssl_trainers.utils.console import activity, log
from ssl_trainers.utils.errors import UserError

_INHERITED = tuple(name for name in IMAGE_SETTINGS if name != "image_interpolation")
_TEACHERS_SHARE = 0.5  # of --minutes
_AT_ONCE, _AT_ONCE_ON_ACCELERATORS = 64, 2048  # images
_SAMPLED = 1000  # images, for their orientation and the moments of their features
_LEAST_DEVIATION = 0.1  # of the features' mean deviation; a nearly constant one is only noise


def with_teachers_settings(
    given: dict[str, Any], config_class: type[TaughtConfig]
) -> dict[str, Any]:
    """A student reads images as its teacher's run did, and has its task."""
    if not given.get("teacher"):
        raise UserError("Give --teacher: a run, weights on Hugging Face, or an ONNX file.")
    if given.get("target") or given.get("task") not in (None, "classes"):
        raise UserError("A student has its teacher's task. Leave out --task and --target.")
    teacher = stored_form(os.fspath(given["teacher"]))
    is_run = not names_weights(teacher)
    stored = (RunFolder(teacher).read() if is_run else open_init(teacher)).settings
    reading = {name: stored[name] for name in _INHERITED if name in stored}
    task = {name: stored.get(name) for name in ("task", "target")}
    harmless = task_class(task["task"]).augmentation  # A crop may change a number, say.
    views = {name: harmless[name] for name in harmless if name in config_class.fields()}
    return reading | views | given | task | {"teacher": teacher}


def teach(
    plan: Plan, opened: ImageSet, images: ImageSet, start_engine: Callable[[], Engine]
) -> tuple[ImageSet, Preparation]:
    """Return those of `images` that the teacher has seen, with its outputs as annotations."""
    config, stored = plan.config, plan.run.read().data if plan.run.exists() else None
    assert isinstance(config, TaughtConfig)
    teacher = open_teacher(config.teacher or "", plan.runtime.compute)
    # An order by content lets other runs, and a grown pool, use what is cached.
    by_content = np.argsort(images.checksums[images.rows], kind="stable")
    order = shuffled(len(images), 0, 0) if opened.is_excerpted else by_content
    images = images.subset(order[: config.teacher_images])
    shown = _as_the_teacher_reads(plan, teacher, images)

    engine = start_engine()
    started, checksum = time.monotonic(), teacher.start(engine)
    if stored and TeacherInfo.of(stored).checksum != checksum:
        raise UserError(
            f"{config.teacher} has changed since {plan.run.path} began. Give another --out."
        )
    is_timed = config.minutes and not config.teacher_images
    seconds = _TEACHERS_SHARE * 60 * (config.minutes or 0) if is_timed else math.inf
    annotations, count = _outputs(teacher, engine, shown, images, started + seconds)
    if count < len(images):
        log.info(f"In its half of the time, the teacher saw {count:,} of {len(images):,} images.")
    taught = replace(
        images.subset(np.arange(count)),
        annotations=annotations,
        labels=np.full(count, UNLABELLED, np.int32),
        classes=teacher.learned.classes if teacher.learned else (),
    )
    sample = random_subset(taught, _SAMPLED)
    outputs = sample.annotations_at(np.arange(len(sample)))
    info = (
        stored.target_info
        if stored
        else _target_info(config, teacher.learned, checksum, sample, outputs)
    )
    preparation = Preparation(_moments(outputs[TEACHER_FEATURES]), time.monotonic() - started)
    return replace(taught, target_info=info), preparation


def _as_the_teacher_reads(plan: Plan, teacher: Teacher, images: ImageSet) -> ImageSet:
    """Scaled images are read again at the teacher's size. Crops and tiles keep their scale."""
    source, root = plan.sources.data, plan.sources.image_root
    height, width = (
        teacher.input_size(source, root) if images.reading.fit == "scale" else images.size
    )
    channels = teacher.channels or images.example_shape[-1]
    if (height, width, channels) == images.example_shape:
        return images
    config = plan.config.with_reading_of(images.reading)
    spec = replace(plan.data_spec, config=config.replace(image_interpolation=teacher.interpolation))
    # The teacher reads each image once, so a cache of them would not pay.
    again = spec.open(source, DataInfo(0, height, width, channels), image_root=root, cache_gb=0)
    again = again.each_tile()
    positions = {path: position for position, path in enumerate(again.paths)}
    return again.subset(np.array([positions[path] for path in images.paths]))


def _outputs(
    teacher: Teacher, engine: Engine, shown: ImageSet, images: ImageSet, deadline: float
) -> tuple[dict[str, Any], int]:
    """Return the outputs by the rows of `images`, and the number of images that have them."""
    outputs: Arrays = {}
    count, size = 0, _AT_ONCE_ON_ACCELERATORS if engine.accelerator else _AT_ONCE
    with activity("Running the teacher") as current:
        while count < len(images):
            positions = np.arange(count, count := min(count + size, len(images)))
            for name, values in teacher.outputs(shown.subset(positions)).items():
                if not np.isfinite(values).all():
                    raise UserError("The teacher's outputs are not finite. Name another.")
                if name not in outputs:
                    outputs[name] = _on_disk((len(images.names), values.shape[1]))
                outputs[name][images.rows[positions]] = values
            current.text = f"Running the teacher: {count:,} of {len(images):,} images"
            if engine.gather(np.array([time.monotonic() > deadline], np.int32))[0, 0]:
                break  # The chief's clock decides for all workers.
    return outputs, count


def _on_disk(shape: tuple[int, int]) -> np.ndarray:
    """Return an array that may exceed the memory. Its file has no name, so it goes with it."""
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


def _target_info(
    config: TaughtConfig, learned: DataInfo | None, checksum: str, sample: ImageSet, outputs: Arrays
) -> dict[str, Any]:
    positions, info = np.arange(len(sample)), {}
    if learned:  # A task may scale its targets, for which the teacher's answers stand.
        answered = attached(
            sample.like(np.zeros((len(sample), 1, 1, 1))),
            outputs[TEACHER_ANSWERS],
            learned.target_info,
        )
        info = config.make_task().training_examples(answered).target_info
    has_up = has_upright_orientation(sample.take(positions)) is not False
    teacher = TeacherInfo(checksum, outputs[TEACHER_FEATURES].shape[1], bool(learned), has_up)
    return info | {"teacher": teacher._asdict()}


def _moments(features: np.ndarray) -> Arrays:
    deviation = features.std(axis=0)
    deviation = np.maximum(deviation, max(_LEAST_DEVIATION * float(deviation.mean()), 1e-12))
    return {
        f"{TEACHER_MOMENTS}/mean": features.mean(axis=0),
        f"{TEACHER_MOMENTS}/deviation": deviation,
    }
