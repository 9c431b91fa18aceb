"""These heads turn an image and some of its maps into float32 logits [B, H, W, classes]."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

import keras
from keras import ops

from ssl_trainers.models.layers import conv_block
from ssl_trainers.preprocess.resample import Size, smooth_resize
from ssl_trainers.utils.deferred import Tensor

_CHANNELS = 24


class MaskDecoder(keras.layers.Layer):
    """This is a feature pyramid (Lin et al., CVPR 2017). It takes the image and its maps.

    From the coarsest, each level is enlarged, added to the next and convolved. The image is the
    last level, so that even a transformer's patches get its edges.
    """

    def __init__(self, name: str, shapes: Sequence[Sequence[int]], classes: int) -> None:
        super().__init__(name=name)
        self.laterals = [
            conv_block(f"lateral{n}", _CHANNELS, 1 if n else 3) for n in range(len(shapes))
        ]
        self.context = keras.layers.Dense(_CHANNELS, name="context")
        finest = (n for n, shape in enumerate(shapes) if not n or shape[:2] != shapes[n - 1][:2])
        self.mixers = {str(n): conv_block(f"mix{n}", _CHANNELS, 3) for n in finest}  # one per size
        self.logits = keras.layers.Conv2D(classes, 1, dtype="float32", name="logits")

    def call(self, levels: Sequence[Tensor], training: bool = False) -> Tensor:
        x = self.context(ops.mean(levels[-1], axis=(1, 2), keepdims=True))
        for number, level in reversed(list(enumerate(levels))):
            own = self.laterals[number](level, training=training)
            x = own + (x if x.shape[1:3] == (1, 1) else _resized(x, level.shape[1:3]))
            if str(number) in self.mixers:
                x = self.mixers[str(number)](x, training=training)
        return self.logits(x)


def mask_decoder(name: str, shapes: Sequence[Sequence[int]], classes: int) -> MaskDecoder:
    decoder = MaskDecoder(name, shapes, classes)
    decoder([keras.Input(shape) for shape in shapes])
    return decoder


class PixelHead(keras.layers.Layer):
    """It classifies each pixel by the maps' values there: linearly, or through a `hidden` layer.

    Resizing is linear, so each map is first reduced at its own size, which costs far less.
    """

    def __init__(self, widths: Sequence[int], hidden: int, classes: int, size: Size) -> None:
        super().__init__(name="head", dtype="float32")
        self._size, self._ends = size, list(accumulate(widths, initial=0))
        self.kernel = self.add_weight((sum(widths), hidden or classes), "zeros", name="kernel")
        self.bias = self.add_weight((hidden or classes,), "zeros", name="bias")
        self.output_kernel = self.output_bias = None
        if hidden:
            self.output_kernel = self.add_weight((hidden, classes), "zeros", name="output_kernel")
            self.output_bias = self.add_weight((classes,), "zeros", name="output_bias")
        self.built = True

    def call(self, maps: Sequence[Tensor]) -> Tensor:
        by_size: dict[Size, Tensor] = {}
        for values, (start, end) in zip(maps, pairwise(self._ends), strict=True):
            reduced = ops.matmul(ops.cast(values, "float32"), self.kernel.value[start:end])
            size = tuple(values.shape[1:3])
            by_size[size] = reduced + by_size[size] if size in by_size else reduced
        x = reduce(ops.add, (_resized(x, self._size) for x in by_size.values())) + self.bias.value
        if self.output_kernel is None or self.output_bias is None:
            return x
        return ops.matmul(ops.relu(x), self.output_kernel.value) + self.output_bias.value


def _resized(maps: Tensor, size: Size) -> Tensor:
    if tuple(maps.shape[1:3]) == tuple(size):
        return maps
    return ops.cast(smooth_resize(ops.cast(maps, "float32"), size), maps.dtype)
