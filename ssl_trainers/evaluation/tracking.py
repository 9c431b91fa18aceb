"""What is followed while a generator trains: the same latents as a picture, and a light KID."""

import json
from functools import cached_property

import numpy as np

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.hub import WeightsUnavailable
from ssl_trainers.core.training.monitors import Criterion, Moment, Monitor, Observation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluation.extractors import open_extractor
from ssl_trainers.evaluation.generation import Sampler
from ssl_trainers.evaluation.judge import Judge
from ssl_trainers.metrics.generation import squared_mmd
from ssl_trainers.utils.console import log

KID_TAG = "score/light_kid"
_SIDE = 8  # of the montage, in images


class SampleMonitor(Monitor):
    """The KID is between `count` samples and up to as many of the `real` images."""

    def __init__(self, engine: Engine, real: ImageSet, count: int) -> None:
        self._engine, self._count = engine, count
        self._real = random_subset(real.each_tile(), count)
        self._sampler: Sampler | None = None
        self._judge = self._find_judge() if min(count, len(real)) > 1 else None
        if self._judge:
            counts = {"real_images": len(self._real), "fake_images": count}
            basis = self._judge.provenance | counts | {"real": self._real.info().fingerprint}
            self.criterion = Criterion(KID_TAG, json.dumps(basis))

    def observe(self, moment: Moment) -> Observation:
        if not self._judge:
            return Observation()
        sampler = self._sampler_of(moment.networks)
        samples = sampler.image_set(sampler.with_weights(moment.weights), self._count, seed=0)
        kid = squared_mmd(self._real_features, self._judge.features(samples))
        return Observation({KID_TAG: kid})

    def pictures(self, networks: Networks, weights: Arrays) -> dict[str, Montage]:
        sampler = self._sampler_of(networks)
        pixels = sampler.with_weights(weights)(sampler.latents(0, np.arange(_SIDE**2)))
        return {"imgs/fixed": Montage(pixels / 127.5 - 1, _SIDE, _SIDE)}

    @cached_property
    def _real_features(self) -> np.ndarray:
        assert self._judge
        return self._judge.features(self._real)

    def _sampler_of(self, networks: Networks) -> Sampler:
        self._sampler = self._sampler or Sampler(self._engine, networks)
        return self._sampler

    def _find_judge(self) -> Judge | None:
        reason = "the light extractor takes grey or RGB images"
        if self._real.pixels.shape[-1] in (1, 3):
            try:
                return Judge(open_extractor("light", Compute()), self._engine)
            except WeightsUnavailable:
                reason = "the light extractor cannot be fetched from Hugging Face"
        log.warning(f"No score is tracked and no best checkpoint is kept: {reason}.")
        return None
