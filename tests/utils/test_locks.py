import errno
import fcntl
import socket
import time

import pytest
from filelock import SoftFileLease

from ssl_trainers import UserError
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.utils import locks
from tests.helpers import PATIENCE


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def run(request, monkeypatch, tmp_path):
    """The run lies on a file system that has no flock."""

    def refuse(*_):
        raise OSError(request.param, "No flock")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    return RunFolder(tmp_path)


def test_a_job_that_died_on_another_node_is_waited_out(run, messages):
    lease = run.path / ".lock.lease"
    with run.locked():
        left_behind = lease.read_text().replace(socket.gethostname(), "another-node")
    assert "another-node" in left_behind
    lease.write_text(left_behind)
    with run.locked():
        assert "another-node" not in lease.read_text()
    assert "is alive" in messages.text


def test_a_job_that_still_runs_keeps_its_run(run, monkeypatch):
    """The holder's lease is long, so that no pause of this machine lets it run out."""
    monkeypatch.setattr(
        locks, "SoftFileLease", lambda path, **_: SoftFileLease(path, lease_duration=PATIENCE)
    )
    with run.locked(), pytest.raises(UserError, match="Another process"), run.locked():
        pass


def test_polling_never_waits_and_still_outlasts_a_dead_lease(run):
    path = run.path / "trial"
    with locks.PolledLock(path).attempt():
        lease = (run.path / "trial.lease").read_text().replace(socket.gethostname(), "another-node")
    (run.path / "trial.lease").write_text(lease)
    polled = locks.PolledLock(path)
    assert polled.attempt() is None
    time.sleep(locks.LEASE_SECONDS + 0.05)
    with polled.attempt():
        assert "another-node" not in (run.path / "trial.lease").read_text()
