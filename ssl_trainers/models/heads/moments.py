"""This layer stores the mean and the deviation of features, and converts in both directions."""

from typing import Any

import keras

from ssl_trainers.utils.deferred import Tensor


class Moments(keras.layers.Layer):
    """A call takes standardised features [B, D] back to their own scale."""

    def __init__(self, features: int, **options: Any) -> None:
        super().__init__(dtype="float32", **options)
        self.mean = self.add_weight((features,), "zeros", name="mean")
        self.deviation = self.add_weight((features,), "ones", name="deviation")
        self.built = True

    def call(self, standardised: Tensor) -> Tensor:
        return standardised * self.deviation.value + self.mean.value

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean.value) / self.deviation.value
