"""This layer leaves a compiled function, and has ONNX Runtime run a file."""

import threading
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.backbones.onnx_encoder import OnnxFacts
from ssl_trainers.models.weights.onnx_file import onnx_session, run_in_batches
from ssl_trainers.preprocess.channels import with_channel_count
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower


class OnnxLayer(keras.layers.Layer):
    """It maps images [B, H, W, C] from -1 to 1 to the file's features, as [B, 1, 1, D]."""

    def __init__(self, facts: OnnxFacts, **options: Any) -> None:
        super().__init__(dtype="float32", **options)
        self._facts = facts._asdict  # Keras would wrap the lists in the tuple itself.
        self._session, self._starting = None, threading.Lock()
        self.onnx_file = self.add_weight(
            (facts.bytes,), "zeros", dtype="uint8", trainable=False, name="onnx_file"
        )

    def call(self, images: Tensor) -> Tensor:
        facts, tower = OnnxFacts(**self._facts()), current_tower()
        x = with_channel_count(images, len(facts.gains))
        if not facts.takes_any_size and list(x.shape[1:3]) != facts.size:
            x = smooth_resize(x, (facts.size[0], facts.size[1]))
        x = x * np.array(facts.gains, np.float32) + np.array(facts.offsets, np.float32)
        x = ops.transpose(x, (0, 3, 1, 2)) if facts.channels_first else x
        run = partial(self._run, facts.batch, tower.infers_on_cpu)
        features = tower.on_host(run, [self.onnx_file.value, x], (x.shape[0], facts.features))
        return ops.reshape(features, (-1, 1, 1, facts.features))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape[0], 1, 1, self._facts()["features"]

    def _run(self, batch: int | None, on_cpu: bool, file: np.ndarray, x: np.ndarray) -> np.ndarray:
        with self._starting:  # The bytes never change, as nothing trains them.
            self._session = self._session or onnx_session(np.asarray(file).tobytes(), on_cpu)
        return run_in_batches(self._session, np.asarray(x), batch)
