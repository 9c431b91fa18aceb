"""Before tasks wait for each other in a framework, they learn whether all of them are coming."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.utils.console import log
from ssl_trainers.utils.keys import digest

PATIENCE = 20.0  # seconds


@contextmanager
def roll_call(cluster: Cluster, out: Path) -> Iterator[Cluster]:
    """Yield `cluster` if all its tasks come to write `out`, and else a cluster of this task alone.

    Each task signs in a folder beside `out`. One rename, to `met` or away, decides for them all.
    """
    if cluster.size == 1:
        yield cluster
        return
    waiting = out.with_name(f".{out.name}.{digest(cluster.addresses)}")
    met, own = waiting.with_name(f"{waiting.name}.met"), str(cluster.index)
    shutil.rmtree(met, ignore_errors=True)  # Only a killed step leaves one.
    deadline = time.monotonic() + PATIENCE
    with suppress(FileNotFoundError):  # Another task has decided.
        waiting.mkdir(parents=True, exist_ok=True)
        (waiting / own).touch()
        while len(list(waiting.iterdir())) < cluster.size and time.monotonic() < deadline:
            time.sleep(0.1)
        if len(list(waiting.iterdir())) == cluster.size:
            waiting.rename(met)
        else:
            shutil.rmtree(waiting.rename(waiting.with_name(f"{waiting.name}.{own}")))
    if not (met / own).exists():
        log.info(f"Not all {cluster.size} tasks write {out}, so this one works alone.")
        yield Cluster(gpus=cluster.gpus)
        return
    yield cluster  # The block must wait for all tasks, so that each has read the decision.
    if cluster.is_chief:
        shutil.rmtree(met)
