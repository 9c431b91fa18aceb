"""The heads of DINO and SwAV end in a layer of prototypes."""

from typing import Any

import keras
from keras import ops

from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower


class Prototypes(keras.Model):
    """The layer gives the cosines [..., count] between embeddings and learned directions."""

    def __init__(
        self, dimensions: int, count: int, has_centre: bool = True, **options: Any
    ) -> None:
        super().__init__(dtype="float32", **options)
        self.kernel_initializer = keras.initializers.LecunNormal()
        self.kernel = self.add_weight((dimensions, count), self.kernel_initializer, name="kernel")
        if has_centre:
            self.centre = self.add_weight((count,), "zeros", trainable=False, name="moving_centre")
        self.built = True

    def call(self, z: Tensor) -> Tensor:
        rows = ops.normalize(ops.reshape(z, (-1, z.shape[-1])))
        cosines = ops.matmul(rows, ops.normalize(self.kernel.value, axis=0))
        return ops.reshape(cosines, (*z.shape[:-1], -1))

    def centred(self, cosines: Tensor, momentum: float) -> Tensor:
        """Subtract the moving mean c of earlier batches, which then takes in this one."""
        result = cosines - self.centre.value
        mean = current_tower().mean(ops.mean(cosines, axis=(0, 1)))
        self.centre.assign(momentum * self.centre.value + (1 - momentum) * mean)
        return result
