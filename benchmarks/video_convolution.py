"""A 3×3×3 convolution on the CPU beside its other forms, at motion4's layers and an unstrided one.

python benchmarks/video_convolution.py [--backend jax]

Times are for the forward pass and both gradients, on four clips.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.utils.deferred import ops
from ssl_trainers.utils.tower import Tower

LAYERS = [  # frames, side, channels in and out, strides
    (16, 32, 4, 16, (1, 2, 2)),
    (16, 16, 16, 32, (2, 2, 2)),
    (8, 8, 32, 64, (2, 2, 2)),
    (4, 4, 64, 128, (2, 2, 2)),
    (4, 8, 64, 64, (1, 1, 1)),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend")
engine = Compute(backend=parser.parse_args().backend, devices="cpu").start()


def forms() -> dict[str, Callable[..., Any]]:
    from ssl_trainers.models.convolution import convolve
    from ssl_trainers.models.video_layers import frames_per_tap, per_frame, stacked_conv

    def summed(clips: Any, kernel: Any, strides: Any) -> Any:
        return sum(
            per_frame(lambda x, tap=tap: ops.conv(x, kernel[tap], strides[1:], "same"), frames)
            for tap, frames in enumerate(frames_per_tap(clips, 3, strides[0]))
        )

    def padded(*inputs: Any) -> Any:
        tower = Tower()
        tower.trains_on_cpu = True
        with tower.entered():
            return convolve(*inputs, "same")

    return {
        "3D": lambda *inputs: ops.conv(*inputs, "same"),
        "padded": padded,
        "stacked": stacked_conv,
        "summed": summed,
    }


def milliseconds(form: Callable[..., Any], inputs: dict[str, Any], strides: Any) -> float:
    def loss(values: dict[str, Any]) -> Any:
        return ops.sum(ops.square(form(values["clips"], values["kernel"], strides)))

    def gradients(values: dict[str, Any], _: Any) -> Any:
        if engine.name == "jax":
            import jax

            return jax.grad(loss)(values)
        import tensorflow as tf

        return dict(zip(values, tf.gradients(loss(values), [*values.values()]), strict=True))

    run, times = engine.inference(gradients)(inputs), []
    while len(times) < 3 or (len(times) < 30 and sum(times[1:]) < 0.5):
        start = time.perf_counter()
        run({})
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times[1:])


for frames, side, before, after, strides in LAYERS:
    shapes = {"clips": (4, frames, side, side, before), "kernel": (3, 3, 3, before, after)}
    arrays = {name: np.random.default_rng(0).random(shape, "f4") for name, shape in shapes.items()}
    found = [f"{name} {milliseconds(form, arrays, strides):.1f}" for name, form in forms().items()]
    print(
        f"{frames}x{side}x{side}, {before} to {after}, {strides}: {', '.join(found)} ms", flush=True
    )
