"""SwAV's queue remembers the embeddings of the latest images."""

from typing import Any

import keras
from keras import ops

from ssl_trainers.utils.deferred import Tensor


class Queue(keras.Model):
    """The queue holds `shape[0]` rows, the newest first. It is state, and nothing in it learns."""

    def __init__(self, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(dtype="float32", **options)
        self.rows = self.add_weight(shape, "zeros", trainable=False, name="rows")
        self.is_filled = self.add_weight(shape[:1], "zeros", trainable=False, name="is_filled")
        self.built = True

    def call(self, new: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows so far, and a one for each that is filled. Then take in the `new`."""
        rows, is_filled = ops.copy(self.rows.value), ops.copy(self.is_filled.value)
        length = rows.shape[0]
        self.rows.assign(ops.concatenate([ops.stop_gradient(new), rows])[:length])
        self.is_filled.assign(ops.concatenate([ops.ones(new.shape[0]), is_filled])[:length])
        return rows, is_filled
