"""Inference deals whole batches out to towers, so their number does not change the result."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from safetensors.numpy import load, save

from ssl_trainers.engines.base import Arrays, Engine

Item = TypeVar("Item")
_ROUNDS_AHEAD = 2  # so that a thread which finishes early finds more work


def dealt_out(
    engine: Engine, work: Callable[[Item, int], Arrays], items: Sequence[Item]
) -> Iterator[Arrays]:
    """Yield `work(item, local tower)` for all `items` in order, on every worker that takes part."""
    towers, workers = engine.inference_towers, engine.inference_workers
    first = engine.first_tower if workers > 1 else 0
    # Each tower has a second thread, which reads its next batch while the device is busy.
    with ThreadPoolExecutor(2 * towers, thread_name_prefix="inference") as pool:

        def submit(start: int) -> list[Future[Arrays]]:
            own = items[start + first : start + first + towers]
            return [pool.submit(work, item, tower) for tower, item in enumerate(own)]

        rounds = map(submit, range(0, len(items), towers * workers))
        queued = deque(islice(rounds, _ROUNDS_AHEAD))
        while queued:
            queued.extend(islice(rounds, 1))
            results = [future.result() for future in queued.popleft()]
            yield from _of_all_workers(engine, results) if workers > 1 else results


def _of_all_workers(engine: Engine, results: list[Arrays]) -> list[Arrays]:
    """Exchange the results as bytes, since a worker without a batch cannot know their shapes."""
    own = [save({k: np.ascontiguousarray(v) for k, v in one.items()}) for one in results]
    own += [b""] * (engine.inference_towers - len(own))
    with engine.explaining_failures():
        sizes = engine.gather(np.array(list(map(len, own)), np.int32)).ravel()
        width = 1 << int(sizes.max()).bit_length()  # few widths, as each is compiled
        padded = b"".join(content.ljust(width) for content in own)
        rows = engine.gather(np.frombuffer(padded, np.int32)).reshape(len(sizes), -1)
    return [load(row.tobytes()[:size]) for row, size in zip(rows, sizes, strict=True) if size]
