"""PoseFix's head gives a map of logits for each joint, and its gate says which joints to move."""

from collections.abc import Sequence

import keras
from keras.layers import Dense

from ssl_trainers.models.backbones.resnet import norm_of
from ssl_trainers.models.layers import conv_block


def pose_head(
    channels: Sequence[int | None], filters: int, joints: int, variant: str | None
) -> keras.Model:
    """`channels` are those of the last map, and then of the one that joins after each doubling.

    None stands where no map joins. The inputs are a list of the others.
    """
    options = {
        "norm": norm_of(variant),
        "kernel_initializer": keras.initializers.TruncatedNormal(stddev=0.01),
    }
    inputs = [x := keras.Input((None, None, channels[0]))]
    for number, joining in enumerate(channels[1:], 1):
        x = conv_block(f"up{number}", filters, 4, 2, conv=keras.layers.Conv2DTranspose, **options)(
            x
        )
        if joining:
            inputs.append(keras.Input((None, None, joining)))
            skip = conv_block(f"skip{number}", filters, 1, norm=norm_of(variant))(inputs[-1])
            x = keras.layers.Add()([x, skip])
    # A bias would be the same in every cell, which the spatial softmax ignores.
    logits = keras.layers.Conv2D(
        joints,
        1,
        use_bias=False,
        kernel_initializer=options["kernel_initializer"],
        dtype="float32",
        name="logits",
    )
    return keras.Model(inputs, logits(x), name="head")


def pose_gate(joints: int, measures: int, features: int, units: int) -> keras.Model:
    """Build the network from evidence [J, measures] and features to each joint's logit of error.

    A joint is also judged by the mean over the pose. The logits start at zero.
    """
    evidence, pooled = keras.Input((joints, measures)), keras.Input((features,))
    own = Dense(units, "relu", name="joint")(evidence)
    whole = keras.layers.Concatenate()([keras.layers.GlobalAveragePooling1D()(own), pooled])
    context = keras.layers.RepeatVector(joints)(Dense(units, "relu", name="pose")(whole))
    hidden = Dense(units, "relu", name="hidden")(keras.layers.Concatenate()([own, context]))
    logits = Dense(1, kernel_initializer="zeros", dtype="float32", name="logits")
    return keras.Model([evidence, pooled], logits(hidden), name="gate")
