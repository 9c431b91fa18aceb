"""This module counts the CPU cores that the process may use, and limits who uses them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS and OpenMP to one thread, in the libraries that are loaded by now.

    Their threads spin while they wait for each other. On a busy machine, that makes a loop of
    short calls, or an eigendecomposition, up to twenty times slower than on one thread.
    """
    with threadpool_limits(1):
        yield
