"""Training speed of convnet4 beside stock Keras `fit`, and the share that is not the network.

python benchmarks/step_speed.py TRAIN

oneDNN is a switch of the whole process, so each contender has its own. They take turns, a few
seconds at a time, which spreads the machine's drift evenly over them.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.loading.images import open_images

BATCH_SIZES = (64, 256)
IMAGES_PER_TURN = 1280
ROUNDS = 7


def stock_keras(data: str, batch_size: int, onednn: bool, turns: Connection) -> None:
    """No augmentation, no logging, and the images already scaled in memory."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if onednn:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    import keras

    images = open_images(data).labelled()
    layers = [keras.Input(images.pixels.shape[1:])]
    for filters, stride in [(32, 1), (64, 2), (128, 2), (256, 2)]:
        conv = keras.layers.Conv2D(filters, 3, stride, "same", use_bias=False)
        layers += [conv, keras.layers.BatchNormalization(), keras.layers.ReLU()]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(len(images.classes))]
    model = keras.Sequential(layers + head)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    chosen = np.random.default_rng(0).integers(len(images), size=IMAGES_PER_TURN)
    x, y = images.take(chosen).astype(np.float32) / 127.5 - 1, images.labels[chosen]
    pause = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: end_turn(turns))
    turns.recv()
    model.fit(x, y, batch_size, epochs=10**6, verbose=0, callbacks=[pause])


def ours(method: str, data: str, out: str, settings: dict[str, Any], turns: Connection) -> None:
    """`train` as it is: loading, augmenting, logging and saving included."""
    from ssl_trainers import train
    from ssl_trainers.core.training.loop import Loop
    from ssl_trainers.utils.console import quietly

    after_call = Loop._after_call

    def pausing(loop: Any, *arguments: Any) -> None:
        after_call(loop, *arguments)
        if loop.step % (IMAGES_PER_TURN // settings["batch_size"]) == 0:
            end_turn(turns)

    Loop._after_call = pausing
    turns.recv()
    with quietly():
        train(method, data, out, devices="cpu", **settings)


def end_turn(turns: Connection) -> None:
    turns.send(None)
    turns.recv()


def race(
    contenders: dict[str, tuple[Callable[..., None], tuple[Any, ...]]],
) -> dict[str, list[float]]:
    """Images per second in each round but the first, which compiles."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    try:
        for name, (function, arguments) in contenders.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=function, args=(*arguments, theirs)))
            processes[-1].start()
            theirs.close()
        for _ in range(1 + ROUNDS):
            for name, pipe in pipes.items():
                start = time.perf_counter()
                pipe.send(None)
                pipe.recv()
                speeds[name].append(IMAGES_PER_TURN / (time.perf_counter() - start))
    finally:
        for process in processes:
            process.kill()
    return {name: values[1:] for name, values in speeds.items()}


def overhead(data: str, method: str, out: Path) -> None:
    """Time outside the compiled step, plus the time of the step's augmentation by itself."""
    from ssl_trainers import train
    from ssl_trainers.core.config.runtime import Compute
    from ssl_trainers.engines.startup import prepare
    from ssl_trainers.preprocess.random import Random
    from ssl_trainers.trainers.runs.stored import StoredRun
    from ssl_trainers.utils.console import quietly

    prepare("tensorflow")
    from ssl_trainers.engines.tensorflow_program import TensorFlowProgram

    calls, run = [], TensorFlowProgram.run

    def timed(program: Any, inputs: Any) -> Any:  # on the CPU, a call returns when it is done
        start = time.perf_counter()
        pending = run(program, inputs)
        calls.append((start, time.perf_counter()))
        return pending

    TensorFlowProgram.run = timed
    with quietly():
        train(method, data, out, steps=311, devices="cpu")
        loaded = StoredRun(out, Compute(devices="cpu"), None).load()
    TensorFlowProgram.run = run
    starts, ends = np.array(calls[10:]).T  # 300 steps, with three summaries and three checkpoints
    step = (starts[-1] - starts[0]) / (len(starts) - 1)
    outside = (starts[1:] - ends[:-1]).mean()

    trainer = loaded.networks.trainer
    size = trainer.config.batch_size

    def augmented(_: Any, inputs: Any) -> Any:
        from ssl_trainers.core.method.batch import Batch, to_unit_range

        batch = Batch(to_unit_range(inputs["x"], 255), inputs["y"], Random(inputs["keys"]))
        with loaded.networks.bound_to(loaded.weights):  # the network is pruned from the graph
            return {
                tag: shown.images for tag, shown in trainer.compute_losses(batch).images.items()
            }

    augment = loaded.engine.inference(augmented)({})
    x = open_images(data).take(np.arange(size))
    inputs = {"x": x, "y": np.zeros(size, np.int32), "keys": np.arange(size, dtype=np.uint32)}
    augment(inputs)
    start = time.perf_counter()
    for _ in range(100):
        augment(inputs)
    augmenting = (time.perf_counter() - start) / 100
    print(
        f"{method}: {1000 * step:.1f} ms a step; loading, logging and saving {outside / step:.1%}, "
        f"augmenting {augmenting / step:.1%}"
    )


def compare(data: str, batch_size: int, out: Path) -> None:
    results = race(
        {
            "ssl-trainers": (ours, ("supervised", data, str(out), {"batch_size": batch_size})),
            "stock Keras": (stock_keras, (data, batch_size, False)),
            "stock Keras with oneDNN": (stock_keras, (data, batch_size, True)),
        }
    )
    print_race(results, batch_size)


def print_race(results: dict[str, list[float]], batch_size: int) -> None:
    for name, speeds in results.items():
        speed, ratios = np.median(speeds), np.divide(results["ssl-trainers"], speeds)
        print(
            f"batch {batch_size}, {name}: {speed:.0f} images/s; our ratio {np.median(ratios):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    train_data = parser.parse_args().train
    open_images(train_data)
    with tempfile.TemporaryDirectory() as scratch:
        for size in BATCH_SIZES:
            compare(train_data, size, Path(scratch, str(size)))
        for method in ("rotation", "supervised"):
            overhead(train_data, method, Path(scratch, method))
