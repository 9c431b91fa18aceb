"""Training starts a sender for each tracker, in a process of its own.

A sender reads the run folder, and training never calls a tracker's client. So a client that raises,
hangs or crashes cannot stop training, and what it missed can be sent later.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.utils.console import activity, log
from ssl_trainers.utils.errors import Interrupted, UserError
from ssl_trainers.utils.extras import Extra

PATIENCE = 60.0  # seconds that the senders get after training has ended
FINISHED, STOPPED, FAILED = "finished", "stopped", "failed"  # how training ended
WARNING = "warning: "  # marks a sender's line
_SENDER = "ssl_trainers.core.logs.tracking.sender"
# A user's own values of these count. The clients would otherwise report to their makers.
_NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def trackers_of(runtime: Runtime, is_debug: bool = False) -> list[str]:
    """Return the trackers that a run logs to. Refuse one whose client is not installed."""
    names = [] if is_debug and runtime.debug_offline else list(runtime.log_to)
    for name in names:
        if not (extra := Extra(name, name, f"--log-to {name}")).is_installed:
            raise UserError(f"{extra.remedy}. Or give --log-to none.")
    return names


@contextmanager
def tracking(run: Path, trackers: Sequence[str]) -> Iterator[None]:
    """Send what the block writes to the folder `run`, and whatever is there but was never sent."""
    senders, outcome = [], FAILED
    try:
        for name in trackers:
            try:
                senders.append(_Sender(name, run))
            except OSError as error:
                log.warning(f"--log-to {name} cannot start ({error}). Training goes on.")
        yield
        outcome = FINISHED
    except (Interrupted, KeyboardInterrupt):
        outcome = STOPPED
        raise
    finally:
        deadline = time.monotonic() + PATIENCE
        for sender in senders:
            sender.tell(outcome)
        for sender in senders:
            sender.wait(deadline)


class _Sender:
    def __init__(self, name: str, run: Path) -> None:
        self._name = name
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _SENDER, name, os.path.abspath(run), str(PATIENCE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            env=_NO_TELEMETRY | dict(os.environ) | paths,
            start_new_session=True,  # Ctrl-C is for training, which then tells the sender.
        )
        self._relay = threading.Thread(target=self._relay_messages, name=name, daemon=True)
        self._relay.start()

    def tell(self, outcome: str) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # The sender may have crashed.
            pipe.write(f"{outcome}\n")

    def wait(self, deadline: float) -> None:
        try:
            with suppress(subprocess.TimeoutExpired), activity(f"Sending logs to {self._name}"):
                self._process.wait(max(0, deadline - time.monotonic()))
        finally:
            self._process.kill()
        status = self._process.wait()
        self._relay.join(1)
        if status:
            log.warning(
                f"{self._name} may lack some of this run's logs. They are all in its folder, and "
                "'resume' sends the rest."
            )

    def _relay_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                level = logging.WARNING if line.startswith(WARNING) else logging.INFO
                log.log(level, line.removeprefix(WARNING).rstrip())
