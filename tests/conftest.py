import logging
import os

import pytest

from ssl_trainers.cli.main import collect_garbage_rarely
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.tasks import confusion
from ssl_trainers.utils.console import log
from ssl_trainers.utils.figures import new_figure, save_figure
from tests.clocks import steady_the_clocks
from tests.helpers import bands, extractor_or_skip, stripes, write_folder, write_tiffs
from tests.unwatched import watch_only_on_request

collect_garbage_rarely()
watch_only_on_request()
steady_the_clocks()
prepare(choose_backend(None))  # before any test module imports Keras
# For networks this small, optimising the compiled code takes far longer than running it.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# No test may reach a tracker's server, whatever the developer's own variables say.
for variable in [name for name in os.environ if "WANDB_" in name or "MLFLOW_" in name]:
    del os.environ[variable]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")

SLOWEST_FILES = ("test_cluster.py", "test_conformance.py", "test_engines.py", "test_kill.py")
QUICKEST_FOLDERS = {"datasets", "losses", "metrics", "preprocess", "utils"}


def pytest_collection_modifyitems(items):
    """Slow files come first and quick ones last, so that parallel workers finish together."""

    def place(item):
        is_quick = not QUICKEST_FOLDERS.isdisjoint(item.nodeid.split("/"))
        return item.path.name not in SLOWEST_FILES, is_quick

    items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_TRAINERS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def engine():
    """Started before any tensor is made, while logical devices can still be added."""
    return Compute().start()


@pytest.fixture(scope="session")
def light():
    return extractor_or_skip("light")


@pytest.fixture
def _unoptimised_graphs():
    """A few steps do not repay the optimiser's time. The learning tests run with it."""
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture(scope="session", autouse=True)
def _blank_confusion_matrices():
    """Rendering one takes longer than the probe that it shows. `_real_plots` undoes this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(confusion, "save_figure", lambda _, path: save_figure(new_figure(0.1), path))
        yield


@pytest.fixture
def _real_plots(monkeypatch):
    monkeypatch.setattr(confusion, "save_figure", save_figure)


@pytest.fixture
def messages(caplog):
    log.addHandler(caplog.handler)
    caplog.handler.setLevel(logging.INFO)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with train/ and val/, each of three classes of stripes."""
    root = tmp_path_factory.mktemp("data")
    write_folder(root / "train", *stripes(48, seed=0))
    write_folder(root / "val", *stripes(21, seed=1))
    return root


@pytest.fixture(scope="session")
def pretrained(data, tmp_path_factory):
    """A short run that no test may change."""
    from ssl_trainers import train

    run = tmp_path_factory.mktemp("pretrained") / "run"
    train("rotation", data / "train", run, steps=4, width=0.25, batch_size=8, checkpoint_every=2)
    return run


@pytest.fixture(scope="session")
def measurements(tmp_path_factory):
    """Like `data`, but five channels of 12 bits in TIFF files."""
    root = tmp_path_factory.mktemp("measurements")
    write_tiffs(root / "train", *bands(60, seed=0))
    write_tiffs(root / "val", *bands(21, seed=1))
    return root
