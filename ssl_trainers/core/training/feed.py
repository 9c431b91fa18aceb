"""The feed makes each step's inputs from (seed, step) alone, and prefetches them."""

import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from ssl_trainers.core.method.batch import ANNOTATIONS
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.datasets.sampling.draws import Purpose, example_keys
from ssl_trainers.engines.base import Arrays
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

_RESIDENT_BYTES = 4e9
_MOST_STEPS_PER_CALL = 32
_MOST_BYTES_PER_CALL = 64 << 20
_CALLS_AHEAD = 2
_STALL_SECONDS = 60.0


class Feed:
    def __init__(self, job: Job, step: TrainingStep) -> None:
        images, engine, runtime, self.sampler = job.images, job.engine, job.runtime, job.sampler
        self._images, self.step, self._engine = images, step, engine
        self._config = step.networks.trainer.config
        self._batches = int(step.batch_of_phase[-1]) + 1
        self.examples_per_step = self._batches * self._config.batch_size
        self.waited_seconds = 0.0
        self.precomputed: Arrays = {}  # by position; the loop fills it before the first step
        self._needs_images = step.networks.trainer.precomputation() is None

        image_bytes = int(np.prod(images.example_shape)) * images.dtype.itemsize
        on_device = runtime.data_on_device
        in_one_array = isinstance(images.pixels, np.ndarray) and not images.is_excerpted
        if on_device and not in_one_array:
            raise UserError(
                "Tiles, videos and streamed data cannot stay on the device. Leave out "
                "--data-on-device, or raise --cache-gb to hold the images."
            )
        if on_device is None:
            fits = in_one_array and len(images) * image_bytes <= _RESIDENT_BYTES
            on_device = bool(engine.accelerator) and fits
        self._on_device = on_device = on_device and self._needs_images
        # From the settings alone, so that all workers make the same calls.
        affordable = _MOST_BYTES_PER_CALL // (image_bytes * self.examples_per_step)
        several = _MOST_STEPS_PER_CALL if on_device else min(_MOST_STEPS_PER_CALL, affordable)
        self.steps_per_call = runtime.steps_per_call or (
            max(1, several) if engine.accelerator else 1
        )

    def resident(self) -> Arrays:
        return (
            {"pixels": self._images.take(np.arange(len(self._images)))} if self._on_device else {}
        )

    def inputs(self, steps: range, total: int) -> Arrays:
        """Return arrays [steps, local towers, ...], with this worker's share of each batch."""
        rows = [self._one_step(step, total) for step in steps]
        inputs = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        choices = inputs.pop("choices")
        for name, values in self._images.annotations_at(inputs["rows"]).items():
            inputs[ANNOTATIONS + name] = values
        for name, values in self.precomputed.items():
            inputs[ANNOTATIONS + name] = values[inputs["rows"]]
        if not self._needs_images:
            del inputs["rows"]
        elif not self._on_device:
            inputs["images"], inputs["labels"] = self._images.examples(inputs.pop("rows"), choices)
        return inputs

    def prefetched(self, calls: Iterable[range], total: int) -> Generator[tuple[range, Arrays]]:
        pool = ThreadPoolExecutor(1, thread_name_prefix="feed")
        try:
            queued: deque[tuple[range, Future[Arrays]]] = deque()
            for steps in calls:
                queued.append((steps, pool.submit(self.inputs, steps, total)))
                if len(queued) > _CALLS_AHEAD:
                    yield self._await(*queued.popleft())
            while queued:
                yield self._await(*queued.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _await(self, steps: range, future: Future[Arrays]) -> tuple[range, Arrays]:
        start = time.perf_counter()
        if wait([future], _STALL_SECONDS).not_done:
            log.warning(
                f"Step {steps.start + 1:,} has waited {_STALL_SECONDS:g} s for its examples. Check "
                f"that {self._images.source} can still be read."
            )
        inputs = future.result()
        self.waited_seconds += time.perf_counter() - start
        return steps, inputs

    def _one_step(self, step: int, total: int) -> Arrays:
        config, towers = self._config, self._engine.local_towers
        draws = range(step * self._batches, (step + 1) * self._batches)
        positions = self._own_share(np.stack([self.sampler(draw) for draw in draws]))
        keys = example_keys(config.seed, step, (len(self.step.phases), config.batch_size))
        shape = self._batches, config.batch_size
        multipliers = [part.schedule(step, total) for part in self.step.parts]
        return {
            "rows": positions.astype(np.int32),
            "labels": self._images.labels[positions],
            "keys": self._own_share(keys),
            "choices": self._own_share(example_keys(config.seed, step, shape, Purpose.CLIPS)),
            "step": np.full(towers, step, np.float32),
            "progress": np.full(towers, step / total, np.float32),
            "multipliers": np.tile(np.array(multipliers, np.float32), (towers, 1)),
        }

    def _own_share(self, values: np.ndarray) -> np.ndarray:
        """Turn [n, batch] into [local towers, n, passes, b], alike for any tower count."""
        engine = self._engine
        split = values.reshape(len(values), self._config.passes, engine.towers, -1)
        return np.moveaxis(split, 2, 0)[engine.first_tower :][: engine.local_towers]
