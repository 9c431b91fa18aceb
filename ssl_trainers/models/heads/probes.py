"""The heads of fitted probes map features [B, D] to predictions, with Keras's own layers alone.

Their name is not `head`, so that --init does not take them for the head of a classifier.
"""

import keras
from keras import layers, ops


def linear_head(features: int, outputs: int, activation: str) -> keras.Model:
    dense = layers.Dense(
        outputs, activation, kernel_initializer="zeros", dtype="float32", name="logits"
    )
    return keras.Sequential([keras.Input((features,)), dense], name="probe")


def neighbours_head(
    features: int,
    examples: int,
    classes: int,
    neighbours: int,
    temperature: float,
    averages: bool = False,
) -> keras.Model:
    """Build a kNN classifier. Each example has a column of `similarity` and a row of `votes`.

    If it `averages` tags or numbers, the row holds the weighted targets and then their weights.
    """
    inputs = keras.Input((features,))
    unit = layers.UnitNormalization(dtype="float32")(inputs)
    similarity = layers.Dense(
        examples, use_bias=False, kernel_initializer="zeros", dtype="float32", name="similarity"
    )(unit)
    closeness, nearest = ops.top_k(similarity, neighbours)
    votes = layers.Embedding(
        examples, classes * (1 + averages), "zeros", dtype="float32", name="votes"
    )(nearest)
    totals = ops.sum(votes * ops.expand_dims(ops.exp(closeness / temperature), -1), axis=1)
    sums, weights = ops.split(totals, 2, 1) if averages else (totals, ops.sum(totals, 1, True))
    return keras.Model(inputs, sums / weights, name="probe")
