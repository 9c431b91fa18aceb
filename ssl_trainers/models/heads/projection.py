"""The projection head of joint-embedding methods."""

from collections.abc import Sequence

from ssl_trainers.utils.deferred import keras


def projection_head(inputs: int, units: Sequence[int], *, name: str) -> "keras.Model":
    """Build an MLP from features [B, inputs] to float32 embeddings [B, units[-1]].

    Hidden layers have batch norm and ReLU. No layer has a bias, which a later norm would cancel.
    """
    from ssl_trainers.models.layers import BatchNorm  # It imports Keras.

    layers = [keras.Input((inputs,))]
    for number, hidden in enumerate(units[:-1], 1):
        layers += [
            keras.layers.Dense(hidden, use_bias=False, name=f"dense{number}"),
            BatchNorm(name=f"norm{number}"),
            keras.layers.ReLU(),
        ]
    layers.append(keras.layers.Dense(units[-1], use_bias=False, dtype="float32", name="embedding"))
    return keras.Sequential(layers, name=name)
