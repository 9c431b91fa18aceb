"""This evaluator shows the images of fixed latents, and scores samples by a light extractor."""

import json
import os
from typing import Any

import numpy as np

from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.state.checkpoints import BEST, DamagedCheckpoint
from ssl_trainers.core.state.hub import WeightsUnavailable
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.monitors import Criterion, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluators.base import Evaluator, Request, Training
from ssl_trainers.evaluators.generation.cheating import checked_run
from ssl_trainers.evaluators.generation.extractors import named_extractor
from ssl_trainers.evaluators.generation.sampler import Sampler, by_class
from ssl_trainers.evaluators.generation.scorer import SampleScorer
from ssl_trainers.metrics.generation import squared_mmd
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

DEFAULT_SAMPLES = 10_000
_SIDE, _MOST_CLASSES = 8, 32  # rows and columns of the montage; its rows if they are classes


class SampleQuality(Evaluator):
    """This evaluator tracks the KID of --score-images samples, and keeps the best checkpoint."""

    time_share = None
    extractor = "light"

    def __init__(self, extractor: str = "light") -> None:
        self.extractor = extractor

    @property
    def _tag(self) -> str:
        return f"score/{self.extractor}_kid"

    def prepare(self, training: Training) -> None:
        self.training, count = training, training.runtime.score_images
        self._real = random_subset((training.validation or training.images).each_tile(), count)
        self._real_features: np.ndarray | None = None
        self._scorer = self._find_scorer() if len(self._real) > 1 else None
        if self._scorer:
            counts = {"real_images": len(self._real), "fake_images": count}
            basis = self._scorer.provenance | counts | {"real": self._real.info().fingerprint}
            self.criterion = Criterion(self._tag, json.dumps(basis))

    def observe(self, run: LoadedRun, is_last: bool) -> Observation:
        if not self._scorer:
            return Observation()
        encode, count = self._scorer.encoder, self.training.runtime.score_images
        if self._real_features is None:
            self._real_features = encode(run.engine, self._real, quiet=True)[FEATURES]
        fake = encode(run.engine, samples(run, count), quiet=True)[FEATURES]
        return Observation({self._tag: squared_mmd(self._real_features, fake)})

    def pictures(self, run: LoadedRun) -> dict[str, Montage]:
        sampler = run.compiled(Sampler)
        classes = len(sampler.classes)
        rows = min(classes, _MOST_CLASSES) or _SIDE
        numbers = by_class(classes, rows, _SIDE) if classes else np.arange(rows * _SIDE)
        pixels = sampler.with_weights(run.weights)(sampler.latents(0, numbers, range(classes)))
        return {"imgs/fixed": Montage(pixels / 127.5 - 1, rows, _SIDE)}

    def finish(self, run: LoadedRun) -> dict[str, Any]:
        if not self.training.folder.checkpoints.best_file.exists():
            return {}
        try:
            best = self.training.folder.checkpoint(BEST)
        except DamagedCheckpoint as error:
            log.warning(f"{error} The run has no best checkpoint.")
            return {}
        basis = json.loads(best.score_basis or "{}")
        return {"best": {"step": best.step, "kid": best.score, **basis}}

    def report(self, run: LoadedRun, images: ImageSet, request: Request) -> dict[str, Any]:
        if len(images) < 2:
            raise UserError(f"{images.source} holds one image, and a score compares sets.")
        extractor = named_extractor(self.extractor)
        extractor.require_channels(run.trainer.data.channels)
        scorer = SampleScorer(extractor)
        fake = samples(run, request.most_examples or DEFAULT_SAMPLES)
        statistics = (
            scorer.cached_statistics(run.engine, images),
            scorer.statistics(run.engine, fake),
        )
        places = {"real": os.path.abspath(images.source), "fake": request.run}
        trainer: Any = run.trainer
        spec = trainer.data_spec(trainer.config)
        checks = checked_run(RunFolder(request.run), spec, fake, extractor)
        scores = scorer.scores(*statistics, *checks)
        return scores | places | {"image_size": list(images.size), "seed": 0}

    def _find_scorer(self) -> SampleScorer | None:
        try:
            return SampleScorer(named_extractor(self.extractor))
        except WeightsUnavailable:
            log.warning(
                f"No score is tracked and no best checkpoint is kept: the {self.extractor} "
                "extractor cannot be fetched from Hugging Face."
            )
            return None


def samples(run: LoadedRun, count: int, seed: int = 0) -> ImageSet:
    sampler = run.compiled(Sampler)
    return sampler.image_set(sampler.with_weights(run.weights), count, seed)
