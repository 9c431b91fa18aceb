"""The scorer computes FID, KID and the rest, with one extractor for real and generated images."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.cache.entries import cached_entry
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.evaluators.generation.extractors import Extractor
from ssl_trainers.metrics import generation as quality
from ssl_trainers.metrics.generation import Statistics
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.keys import content_key

_VERSION = 1  # raise it when the statistics of the same images and weights change
_FEWEST_FOR_FID = 2048


class SampleScorer:
    def __init__(self, extractor: Extractor) -> None:
        self.encoder, self.provenance = extractor.encoder, extractor.provenance()

    def statistics(self, engine: Engine, images: ImageSet) -> Statistics:
        log.info(f"Features of {len(images):,} images: {images.source}")
        return quality.summarise(self.encoder.batches(engine, images), len(images))

    def cached_statistics(self, engine: Engine, images: ImageSet) -> Statistics:
        """Return statistics, cached by the images' content and size and the extractor."""
        data = {k: v for k, v in asdict(images.info()).items() if not k.startswith("class")}
        notes = {"version": _VERSION, **self.provenance, **data}

        def build(entry: Path) -> None:
            np.savez(entry / "statistics.npz", **self.statistics(engine, images)._asdict())
            write_json(entry / "notes.json", notes | {"source": images.source})

        entry = cached_entry(["statistics", content_key(**notes)], "", build)
        with np.load(entry / "statistics.npz") as stored:
            return Statistics(**stored)._replace(images=int(stored["images"]))

    def scores(
        self, real: Statistics, fake: Statistics, copies: float | None, doubts: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The share of `copies`, and the `doubts` about the extractor, join the results."""
        warnings = list(doubts)
        if (fewest := min(real.images, fake.images)) <= max(_FEWEST_FOR_FID, len(real.mean)):
            warnings.append(
                f"{fewest:,} images are too few for FID, which then comes out far too high. "
                "Go by KID, which has no such bias."
            )
        for warning in warnings:
            log.warning(warning)
        kid, kid_deviation = quality.kernel_distance(real.kept, fake.kept)
        precision, recall = quality.precision_and_recall(real.kept, fake.kept)
        splits = fake.inception_scores
        return {
            "fid": quality.frechet_distance(real, fake),
            "kid": kid,
            "kid_deviation": kid_deviation,
            "inception_score": float(splits.mean()) if len(splits) else None,
            "inception_score_deviation": float(splits.std()) if len(splits) > 1 else None,
            "precision": precision,
            "recall": recall,
            "copies": copies,
            **self.provenance,
            "real_images": real.images,
            "fake_images": fake.images,
            "warnings": warnings,
        }
