import os
import subprocess
import sys

import numpy as np
import pytest

from ssl_trainers import UserError
from ssl_trainers.datasets.cache import entries as cache
from ssl_trainers.datasets.sources.python_data import store
from tests.helpers import ROOT

HOLDER = """import sys
from ssl_trainers.datasets.cache.entries import hold
hold(sys.argv[1])
print(flush=True)
input()
"""


@pytest.fixture(autouse=True)
def _room_for_three(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TRAINERS_CACHE", str(tmp_path))
    monkeypatch.setenv("SSL_TRAINERS_CACHE_LIMIT_GB", "35e-6")


def use(name):
    return cache.cached_entry([name], "", lambda entry: (entry / "x").write_bytes(bytes(10_000)))


def end_process(*oldest_first):
    """Its locks go, as they would with the process. Times are set, as a clock may be coarse."""
    cache._user(cache.cache_folder(), os.getpid())._alive.release(force=True)
    cache._user.cache_clear()
    for time, entry in enumerate(oldest_first):
        os.utime(entry.parent, (time, time))


def test_the_entry_that_was_used_longest_ago_goes_and_foreign_folders_stay(tmp_path):
    (mine := tmp_path / ("0" * 32)).mkdir()
    (mine / "thesis").write_bytes(bytes(100_000))
    entries = [use(name) for name in "abc"]
    end_process(*entries)
    use("a")
    end_process()
    entries.append(use("d"))
    assert [entry.exists() for entry in entries] == [True, False, True, True]
    assert (mine / "thesis").exists()


def test_what_a_living_process_uses_stays_beyond_the_limit():
    entries = [use(name) for name in "abcde"]
    assert all(entry.exists() for entry in entries)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, entries[0]], cwd=ROOT, **pipes) as other:
        other.stdout.readline()
        end_process(*entries)
        use("f")
        other.kill()
    assert [entry.exists() for entry in entries] == [True, False, False, False, True]
    use("g")
    assert not entries[0].exists()


def test_data_from_python_goes_last():
    arrays = store(np.zeros((50, 8, 8, 3), np.uint8))
    entries = [arrays.parent, use("a"), use("b")]
    end_process(*entries)
    use("c")
    assert [entry.exists() for entry in entries] == [True, False, True]


@pytest.mark.parametrize("limit", ["50GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, limit):
    monkeypatch.setenv("SSL_TRAINERS_CACHE_LIMIT_GB", limit)
    with pytest.raises(UserError, match="number of GB"):
        use("a")
