"""`score` measures how close generated images come to real ones."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ssl_trainers.core.config.keywords import ScoreKeywords
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import Settings, divide, setting
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.options import PICTURES
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import native_shape, open_images
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.extractors import open_extractor
from ssl_trainers.evaluators.generation.cheating import checked_run, copied_share
from ssl_trainers.evaluators.generation.extractors import INCEPTION_SIDE
from ssl_trainers.evaluators.generation.sample_quality import DEFAULT_SAMPLES, samples
from ssl_trainers.evaluators.generation.scorer import SampleScorer
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, write_json

_MOST_CACHED_GB = 0.5  # each image is read once, so a larger set gains nothing from the cache


class Scoring(Settings):
    extractor: str = setting(
        "inception", "inception; dinov2; light or light-inception, for CPUs; weights; or a run"
    )
    count: int | None = setting(
        None,
        f"use at most so many images of each side; by default all, and {DEFAULT_SAMPLES:,} samples",
        at_least=2,
        at_most=10_000_000,
    )
    seed: int = setting(0, "decides the samples, and the images that --count picks", at_least=0)
    image_size: tuple[int, ...] | None = setting(
        None,
        "the size at which two sets are read; by default the smaller set's",
        at_least=8,
        at_most=4096,
    )
    stretch: bool = setting(False, "stretch images of another shape to that size, not crop them")


def score(
    real: Data,
    fake: Data,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[ScoreKeywords],
) -> dict[str, Any]:
    """Compare the images of `real` with those of `fake`, or with the samples of that run.

    `settings` are the flags of `ssl-trainers score`, such as `extractor` and `count`.
    Returns the content of `out`/results.json, with `fid`, `kid`, `recall` and `copies`.
    """
    own, machine = divide(settings, Scoring, Compute)
    scoring, compute = Scoring.parse(own), Compute.parse(machine)
    folder = results_folder(out, "score", [real, fake, image_root])
    real, fake = (str(own_data(as_source(one, {}), Config())) for one in (real, fake))
    run = StoredRun(fake, compute, checkpoint) if RunFolder(fake).is_run() else None
    if run:
        run.require_generator()
        if scoring.image_size:
            raise UserError("A run is scored at the size of its samples. Leave out --image-size.")
        data, compute = run.record.data, run.compute
        size, channels = (data.height, data.width), data.channels
    elif checkpoint is not None:
        raise UserError(f"{fake} is not a run, so it has no --checkpoint. Leave that out.")
    else:
        size, channels = _common_shape(real, fake, image_root)
    # Cached statistics serve every machine, so none of them may round more coarsely.
    exact = compute.replace(backend=choose_backend(compute.backend), precision="float32")
    prepare(exact.backend or "")
    extractor = open_extractor(scoring.extractor, exact)
    reading = run.config.reading if run else PICTURES
    if not run and extractor.reading.is_measured:
        reading, size, channels = extractor.reading, extractor.size, extractor.channels
    reading = replace(reading, stretch=True) if scoring.stretch else reading
    extractor.require_channels(channels)
    cache_gb = compute.cache_gb if reading.fit == "tile" else min(compute.cache_gb, _MOST_CACHED_GB)

    def read(source: PathLike) -> ImageSet:
        images = open_images(
            source,
            as_size(scoring.image_size) or size,
            channels=channels,
            reading=reading,
            image_root=image_root,
            cache_gb=cache_gb,
        ).each_tile()
        if len(images) < 2:
            raise UserError(f"{source} holds one image, and a score compares sets. Give more.")
        return images

    def counted(images: ImageSet) -> ImageSet:
        return random_subset(images, scoring.count or len(images), scoring.seed)

    real_images = counted(all_real := read(real))
    if run:
        fake_images = samples(run.load(), scoring.count or DEFAULT_SAMPLES, scoring.seed)
    else:
        fake_images = counted(read(fake))
    scorer, engine = SampleScorer(extractor), exact.start()
    of_real = scorer.cached_statistics(engine, real_images)
    of_fake = (
        scorer.statistics(engine, fake_images)
        if run
        else scorer.cached_statistics(engine, fake_images)
    )
    copies, doubts = (
        checked_run(run.folder, run.data_spec, fake_images, extractor)
        if run
        else (copied_share(fake_images, all_real), [])
    )
    results = scorer.scores(of_real, of_fake, copies, doubts) | {
        "image_size": list(real_images.size),
        "real": os.path.abspath(real),
        "fake": os.path.abspath(fake),
        "seed": scoring.seed,
    }
    if run:
        results["checkpoint_step"] = run.checkpoint.step
    write_json(Path(folder, "results.json"), results)
    return results


def _common_shape(real: PathLike, fake: PathLike, image_root: PathLike | None) -> tuple[Size, int]:
    """Return the size of the smaller images, so that detail in one set alone is not scored."""
    shapes = [native_shape(source, image_root) for source in (real, fake)]
    height, width, _ = min(shapes, key=lambda shape: shape[0] * shape[1])
    scale = min(1, INCEPTION_SIDE / min(height, width))
    return (round(height * scale), round(width * scale)), max(shape[2] for shape in shapes)
