"""PoseFix's head turns a backbone's maps into a map of logits for each joint."""

from collections.abc import Sequence

import keras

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
