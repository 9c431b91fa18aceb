"""Hermans, Beyer and Leibe, "In Defense of the Triplet Loss for Person Re-Identification", 2017,
with the losses that it is usually compared with.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.losses.distances import unit_length
from ssl_trainers.preprocess import warps
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.reidentification import heavy_augment
from ssl_trainers.preprocess.resample import grid_means
from ssl_trainers.preprocess.views import resize
from ssl_trainers.preprocess.warps import Warp
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.metric.data import Identities
from ssl_trainers.trainers.metric.evaluator import EMB, Retrieval
from ssl_trainers.trainers.metric.objective import Objective
from ssl_trainers.trainers.metric.side_tasks import RECONSTRUCTION_MULTIPLE, ForwardPass, side_tasks
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

EMB_RAW = "emb_raw"
_BRANCHES = 4
# The defaults for a random start would undo what trained weights know, which includes "up".
_FROM_TRAINED_WEIGHTS = {
    "optimizer": "adam",
    "learning_rate": 3e-4,
    "weight_decay": 0,
    "invent": "mirror",
}
_SCALE, _DEGREES, _SHIFT, _SHEAR = 0.2, 15, 0.1, 0.2  # at --warp 1


class Metric(Trainer[MetricConfig]):
    """Embed the images of an identity close together, and far from all others."""

    data_spec_class = Identities
    needs_labels = True
    own_layers = (EMB, EMB_RAW)
    trial_settings: ClassVar[Mapping[str, Any]] = {"batch_k": 2, "embedding_dim": 8}

    def __init__(self, config: MetricConfig, data: DataInfo) -> None:
        super().__init__(config, data)
        self.size = data.height, data.width
        self.objective = Objective(config, len(data.classes), config.rows)
        self.branch_layers = architecture(config).layers[-_BRANCHES:] if config.multi_branch else []
        if config.multi_branch and len(self.branch_layers) < _BRANCHES:
            raise UserError(f"--multi-branch needs {_BRANCHES} layers. Give a deeper --model.")

    @classmethod
    def side_multiple(cls, config: MetricConfig) -> int:
        maps = architecture(config).stride if config.keypoints or config.masks else 1
        return math.lcm(maps, RECONSTRUCTION_MULTIPLE if config.reconstruction else 1)

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        return super().inherited_settings(stored, given) | _FROM_TRAINED_WEIGHTS

    def build_model(self) -> list[Part]:
        config = self.config
        self.build_backbone()
        shapes = self.map_shapes(*self.size)
        *cells, channels = last_map = shapes[last_layer(config)]
        self.grid = min(config.grid, cells[0]), min(config.grid, cells[1])
        self.branches = [
            models.branch_head(f"branch{number}", shapes[layer][-1], config.embedding_dim)
            for number, layer in enumerate(self.branch_layers, 1)
        ]
        if self.branches:
            self.head = models.Fusion(_BRANCHES)
        else:
            hidden = str(config.head).startswith("fc1024")
            self.head = models.embedding_head(
                channels * math.prod(self.grid), config.embedding_dim, hidden
            )
        shape = *self.size, self.data.channels
        self.side_tasks = side_tasks(config, shape, last_map)
        decoders = [network for task in self.side_tasks for network in task.networks]
        return [self.main_part("embedding", self.backbone, *self.branches, self.head, *decoders)]

    def compute_losses(self, batch: Batch) -> Outcome:
        config = self.config
        x, warp = self.augmented(batch)
        maps = self.backbone(x, training=True)
        raw, branches = self.embed(maps, training=True)

        identities = batch.from_all_towers(batch.labels)
        noise = batch.from_all_towers(batch.random.uniform((config.rows,)))
        all_raw, *all_branches = map(batch.from_all_towers, (raw, *branches))
        emb = self.normalised(all_raw)
        main = self.objective(emb, identities, noise, batch.step)
        loss = main.loss + sum(
            self.objective(self.normalised(f), identities, noise, batch.step).loss
            for f in all_branches
        )

        scalars = {"losses/metric": main.loss, **main.scalars}
        pictures = {"imgs/train": Montage(x, 4, config.k * max(1, 8 // config.k))}
        forward = ForwardPass(x, warp, maps[last_layer(config)], self.normalised(raw))
        for side in (task(batch, forward) for task in self.side_tasks):
            loss += sum(side.losses.values())
            scalars, pictures = scalars | dict(side.scalars), pictures | dict(side.images)
        histograms = main.histograms | {"embedding_lengths": ops.norm(all_raw, axis=1)}
        records = {"embeddings": emb, "losses": main.by_row} if config.detailed_logs else {}
        return Outcome({"embedding": loss}, scalars, pictures, maps, histograms, records)

    def augmented(self, batch: Batch) -> tuple[Tensor, Warp]:
        config, random, (count, *stored, _) = self.config, batch.random, batch.images.shape
        shared = Random.by_group(batch.labels, batch.step, config.seed)
        steps = [] if config.invent == "none" else [warps.flip(shared)]
        steps += [warps.quarter_turns(shared)] if config.invent == "turn" else []
        if not config.has_up:
            steps += [warps.flip(random), warps.quarter_turns(random)]
        if config.augment:
            return heavy_augment(batch.images, random, *steps)
        steps += [warps.flip(random)] if config.flip_augment else []
        if config.crop_augment:
            steps.append(warps.window(random, self.size, tuple(stored)))
        if s := config.warp:
            scales = 1 - s * _SCALE, 1 + s * _SCALE
            steps.append(
                warps.affine(random, self.size, scales, s * _DEGREES, s * _SHIFT, s * _SHEAR)
            )
        warp = Warp.of(count, *steps)
        return warp(batch.images, self.size) if steps else batch.images, warp

    def embed(self, maps: Any, training: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Return the embedding and those of the branches, before they are normalised."""
        heads = zip(self.branches, self.branch_layers, strict=True)
        branches = [head(maps[layer], training=training) for head, layer in heads]
        if branches:
            return self.head(branches), branches
        means = grid_means(maps[last_layer(self.config)], self.grid)
        return self.head(means, training=training), []

    def normalised(self, raw: Tensor) -> Tensor:
        return unit_length(raw) if str(self.config.head).endswith("_normalize") else raw

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        maps = self.backbone(images)
        raw, _ = self.embed(maps)
        return {**maps, EMB: self.normalised(raw), EMB_RAW: raw}

    def evaluators(self) -> list[Evaluator]:
        # Its validation ranks, which says more than a probe would.
        return [Retrieval(self.config), FeatureQuality(uses_any_labels=False)]

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return {EMB: self.feature_maps(resize(batch.images, self.size))[EMB]}

    def own_warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        return self.objective.warnings(means)
