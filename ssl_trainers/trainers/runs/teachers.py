"""A teacher is a run, downloaded weights or an ONNX file. Its outputs are cached by content."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.encoder import Encoder, as_vectors, is_built_in, require_backbone
from ssl_trainers.core.state.init_sources import names_weights
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.loading.images import native_shape
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.distill.taught import TEACHER_ANSWERS, TEACHER_FEATURES
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.trainers.supervised.fitted import Fitted
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key


class Teacher(ABC):
    learned: DataInfo | None = None  # of a classifier, whose classes or targets it names
    channels: int | None = None  # unless it takes any number
    interpolation: str | None = None  # by which it expects images to be resized

    @abstractmethod
    def input_size(self, source: str, image_root: str | None) -> Size:
        """Return the size at which it reads the images of `source`."""

    @abstractmethod
    def start(self, engine: Engine) -> str:
        """Build the networks, and return a checksum of their weights."""

    @abstractmethod
    def outputs(self, images: ImageSet) -> Arrays:
        """Return its features and any answers, under the names of their annotations."""


class _Weights(Teacher):
    def __init__(self, name: str, compute: Compute) -> None:
        self._branch = replace(TrainedBranch.open(name), precision=compute.precision)
        if FEATURES not in self._branch.branch.layers:  # Else it keeps `fit`'s, and its cache.
            self._branch = self._branch.changed(layers=[FEATURES])
        self.interpolation = self._branch.branch.interpolation or "bicubic"

    def input_size(self, source: str, image_root: str | None) -> Size:
        side = min(*native_shape(source, image_root)[:2], self._branch.branch.side or 0)
        return side, side  # The network enlarges small images, as it does for `fit`.

    def start(self, engine: Engine) -> str:
        self._engine = engine
        return self._branch.encoder.checksum

    def outputs(self, images: ImageSet) -> Arrays:
        return {TEACHER_FEATURES: self._branch.encoder(self._engine, images, quiet=True)[FEATURES]}


class _Run(Teacher):
    def __init__(self, source: StoredRun) -> None:
        self._source, self.channels = source, source.record.data.channels
        self.interpolation = source.config.image_interpolation
        self.learned = source.record.data if source.is_classifier else None

    def input_size(self, source: str, image_root: str | None) -> Size:
        return self._source.input_size(None)

    def start(self, engine: Engine) -> str:
        self._run: LoadedRun = self._source.load(engine)
        require_backbone(self._run.networks)
        return self._encoder.checksum

    def outputs(self, images: ImageSet) -> Arrays:
        return self._encoder(self._run.engine, images, quiet=True)

    @cached_property
    def _encoder(self) -> Encoder:
        run, layer = self._run, self._source.feature_layer(None)
        unused: Any = None

        def network(weights: Tensors, images: Tensor) -> Tensors:
            with run.networks.bound_to(weights):
                found = {TEACHER_FEATURES: as_vectors(run.trainer.feature_maps(images)[layer])}
                if self.learned:
                    batch = Batch(images, unused, unused)
                    found[TEACHER_ANSWERS] = run.trainer.probabilities(batch)
                return found

        record, precision = self._source.record, self._source.compute.precision
        key = content_key(
            teacher=[record.method, record.settings, record.data], precision=precision
        )
        pixels = record.data.height * record.data.width
        return Encoder(network, run.weights, pixels, key if is_built_in(run.trainer) else None)


class _Fit(_Run):
    """Each encoder runs by itself, and so finds the features that `fit` has cached."""

    def outputs(self, images: ImageSet) -> Arrays:
        run, blocks = self._run, []
        for one in self._branches:
            found = one.encoder(run.engine, images, quiet=True)
            blocks += [ops.convert_to_tensor(found[name]) for name in one.branch.blocks]
        with run.networks.bound_to(self._head_weights):
            joined = run.trainer.head(blocks)
            answers = run.trainer.answers(joined["logits"])
        outputs = {TEACHER_FEATURES: joined["embedding"], TEACHER_ANSWERS: answers}
        return {name: ops.convert_to_numpy(values) for name, values in outputs.items()}

    @cached_property
    def _head_weights(self) -> Tensors:
        return {name: ops.convert_to_tensor(values) for name, values in self._run.weights.items()}

    @cached_property
    def _branches(self) -> list[TrainedBranch]:
        precision, weights = self._source.compute.precision, self._run.weights
        return [
            TrainedBranch.within(branch, name, weights, precision)
            for name, branch in self._run.trainer.branches.items()
        ]


def open_teacher(name: str, compute: Compute) -> Teacher:
    if names_weights(name):
        return _Weights(name, compute)
    source = StoredRun(name, compute, None)
    if source.data_spec.kind != "images":
        raise UserError(f"--teacher {name} takes {source.data_spec.kind}. Name one for images.")
    if source.task.is_dense:
        raise UserError(
            f"--teacher {name} predicts masks, which are too large to cache. Let 'predict' write "
            "them, and give them to 'train supervised'."
        )
    return _Fit(source) if isinstance(source.trainer, Fitted) else _Run(source)
