"""WSCI autoencodes features, with the classes' attributes as the latent space."""

import keras
from keras import ops

from ssl_trainers.utils.deferred import Tensor


def feature_encoder(features: int, attributes: int, deviation: float | None) -> keras.Model:
    """Build the network from features to the mean μ and the log-variance v."""
    x = keras.Input((features,), dtype="float32")
    hidden = _dense("hidden", (features + attributes) // 2, deviation, "relu")(x)
    outputs = [_dense(name, attributes, deviation)(hidden) for name in ("mean", "log_variance")]
    return keras.Model(x, outputs, name="encoder")


def feature_decoder(features: int, attributes: int, deviation: float | None) -> keras.Model:
    hidden = _dense("hidden", (features + attributes) // 2, deviation, "relu")
    layers = [
        keras.Input((attributes,), dtype="float32"),
        hidden,
        _dense("features", features, deviation),
    ]
    return keras.Sequential(layers, name="decoder")


class AttributeClassifier(keras.layers.Layer):
    """The layer gives z·A. The fixed matrix is state, so that a run opens without its file."""

    def __init__(self, attributes: int, classes: int) -> None:
        super().__init__(name="attributes", dtype="float32")
        self.matrix = self.add_weight(
            (attributes, classes), "zeros", trainable=False, name="matrix"
        )
        self.built = True

    def call(self, z: Tensor) -> Tensor:
        return ops.matmul(z, self.matrix)


def _dense(
    name: str, units: int, deviation: float | None, activation: str | None = None
) -> keras.Layer:
    initializer = (
        keras.initializers.TruncatedNormal(stddev=deviation) if deviation else "glorot_uniform"
    )
    return keras.layers.Dense(
        units, activation, kernel_initializer=initializer, dtype="float32", name=name
    )
