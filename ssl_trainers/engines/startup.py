"""This module starts an engine. Most switches of the frameworks work only before their import."""

import ctypes
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ssl_trainers.engines.base import Engine, Hardware
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.utils.console import activity, console_alone, log
from ssl_trainers.utils.errors import UserError

BACKENDS = ("tensorflow", "jax")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_spared_packages: set[str] = set()


def choose_backend(requested: str | None, preferred: str | None = None) -> str:
    """Return the requested engine, else the running one, the `preferred` one or the default."""
    running = sys.modules["keras"].backend.backend() if "keras" in sys.modules else None
    candidates = [running, preferred, os.environ.get("KERAS_BACKEND"), *BACKENDS]
    usable = [name for name in candidates if name in BACKENDS and name and _installed(name)]
    backend = requested or (usable or BACKENDS)[0]
    if running not in (None, backend):
        raise UserError(
            f"Keras already runs on {running} in this process, and cannot change to {backend}. "
            f"Start a new process with KERAS_BACKEND={backend}."
        )
    if not _installed(backend):
        remedy = "pip install '.[jax]'" if backend == "jax" else "pip install tensorflow"
        raise UserError(f"--backend {backend} is not installed. In the project's folder: {remedy}")
    return backend


def prepare(backend: str) -> None:
    """Set the environment for `backend`; whatever imports Keras afterwards gets that engine."""
    os.environ["KERAS_BACKEND"] = backend
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD, yet far faster
    # The thread that starts an operation takes a share of it, which spares waking one more.
    os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Take GPU memory as it is needed, so that an evaluation can run beside training.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # JAX would still stop at 75% of the memory. It refuses to see both names of this variable.
    grows = os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] in ("false", "False", "0")
    if grows and not os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION"):
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.95")  # cuDNN and NCCL need the rest


def start_engine(backend: str, hardware: Hardware, cluster: Cluster) -> Engine:
    prepare(backend)
    _keep_freed_memory()
    if cluster.size > 1:
        alone = "srun --ntasks 1" if cluster.from_slurm else "no TF_CONFIG"
        log.info(
            f"Waiting for all {cluster.size} workers to run this command. To work alone, start it "
            f"with {alone}."
        )
    with activity(f"Starting {backend}"):
        if backend == "jax":
            from ssl_trainers.engines.jax import JaxEngine

            return JaxEngine(hardware, cluster)
        with silenced_stderr(), _hidden(_spared_packages):
            from ssl_trainers.engines.tensorflow import TensorFlowEngine
        return TensorFlowEngine(hardware, cluster)


def spare_optional_imports() -> None:
    """Start TensorFlow without the packages that it and Keras import for features we do not use.

    It saves a fifth of the start, but disables `keras.wrappers`, so it is for our own process only.
    """
    _spared_packages.update(("sklearn", "jax", "matplotlib", "pandas", "IPython"))


@contextmanager
def _hidden(packages: set[str]) -> Iterator[None]:
    """Make the import of each of the `packages` fail, unless it has already happened."""
    absent = packages - sys.modules.keys()
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _keep_freed_memory() -> None:
    """Stop glibc from returning a step's buffers to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the largest value allowed
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def silenced_stderr() -> AbstractContextManager[None]:
    """Hide the notices that TensorFlow's import prints before it has read its log level."""
    if "tensorflow" in sys.modules or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        return nullcontext()
    return console_alone()
