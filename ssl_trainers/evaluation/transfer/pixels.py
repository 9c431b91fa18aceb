"""The linear probe for masks classifies each pixel by the image and several maps at its place."""

import numpy as np

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.method.encoder import backbone_weights
from ssl_trainers.core.state.run_folder import Record, Sources, package_versions
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluation.frozen_maps import FrozenMaps
from ssl_trainers.evaluation.transfer.kept import OF_THE_LABELS, KeptProbe
from ssl_trainers.evaluation.transfer.protocol import ProbeResult, TransferProtocol
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.tasks.masks.pixels import Pixels, linear_head
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.supervised.branches import TrainedBranch, stored_architecture
from ssl_trainers.trainers.supervised.fitted import Branch, FittedSegmenterConfig
from ssl_trainers.utils.errors import TrainingDiverged

_PIXELS, _FEWEST_PER_IMAGE, _MOST_PER_IMAGE = 20_000, 8, 2000


class PixelProbes:
    def __init__(self, source: StoredRun, protocol: TransferProtocol, unlabelled: ImageSet) -> None:
        """`unlabelled` gives the random start its batch-norm statistics."""
        self._source, self._protocol, self._task = source, protocol, protocol.make_task()
        run, channels = source.load(), unlabelled.example_shape[-1]
        named = [layer for layer in protocol.layers if layer != FEATURES]
        branch = Branch(
            source.name, stored_architecture(source.config.as_dict()), None, channels, named
        )
        backbone = TrainedBranch(branch, backbone_weights(run.weights), {})
        branches = {
            "backbone": backbone if named else backbone.for_masks(unlabelled.size),
            "image": TrainedBranch.of_the_image(unlabelled),
        }
        self._layer = "+".join(branches["backbone"].branch.layers)
        self._random_start = RandomStarts(run, unlabelled)
        # By the seed of a random start; None is the trained one.
        self._maps: dict[int | None, FrozenMaps] = {
            None: FrozenMaps(run.engine, branches, max(unlabelled.size))
        }
        self._heads: dict[tuple[int | None, bytes], Arrays] = {}

    def fit_and_predict(self, split: Split, untrained: bool) -> ProbeResult:
        maps, head = self._fit(split, split.seed if untrained else None)
        found = self._task.test(model := maps.model(head), split.test, split.train.info())
        return ProbeResult({self._layer: found}, self._layer, model=model)

    def kept(self, split: Split, sources: Sources) -> KeptProbe:
        maps, head = self._fit(split, None)
        settings, weights = maps.stored(head)
        inherited = (*ARCHITECTURE, *IMAGE_SETTINGS, "options")
        settings |= {name: getattr(self._source.config, name) for name in inherited}
        settings |= {name: getattr(self._protocol, name) for name in OF_THE_LABELS}
        config = FittedSegmenterConfig.parse(settings | {"image_size": split.train.size})
        runtime, data = {"backend": self._source.compute.backend}, split.train.info()
        versions = package_versions() | self._source.record.revisions
        record = Record("pixel-probe", config.as_dict(), runtime, sources, data, 0, [], versions)
        return KeptProbe(record, weights)

    def _fit(self, split: Split, start: int | None) -> tuple[FrozenMaps, Arrays]:
        if start not in self._maps:
            weights = backbone_weights(self._random_start(split.seed))
            self._maps[start] = self._maps[None].with_weights("backbone", weights)
        if (key := (start, split.train.rows.tobytes())) not in self._heads:
            examples = self._task.training_examples(split.train)
            examples = random_subset(examples, _PIXELS // _FEWEST_PER_IMAGE, split.seed)
            count = min(_PIXELS // len(examples), _MOST_PER_IMAGE)
            pixels = Pixels.joined(self._maps[start].sample(examples, count, split.seed))
            if not np.isfinite(pixels.features).all():
                raise TrainingDiverged("The features are not finite. Take an earlier --checkpoint.")
            self._heads[key] = linear_head(pixels, len(examples.target_info["names"]))
        return self._maps[start], self._heads[key]
