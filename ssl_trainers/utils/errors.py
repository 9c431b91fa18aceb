"""A command ends early with one of these exceptions."""

import signal
from collections.abc import Sequence


class UserError(Exception):
    """The user can put this error right. The message names the file or flag, and the remedy."""


class DataChanged(UserError):
    """A streamed file is no longer what it was when the command began."""


class TrainingDiverged(Exception):
    """A loss or a weight stopped being finite. The last good checkpoint is left in place."""


class WorkerLost(Exception):
    """Another worker of the cluster stopped answering."""


class Interrupted(SystemExit):
    """A signal ended training, which was saved. Left uncaught, it exits with 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal = signal.Signals(signal_number)


def first_few(items: Sequence[object], most: int = 5) -> str:
    """Return a list that is short enough for a message, such as 'a, b and 7 more'."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
