"""Following a run yields its checkpoints as another process writes them."""

import time
from collections.abc import Iterator

from ssl_trainers.core.state.checkpoints import Checkpoint
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

POLL_SECONDS = 5.0


def wait_for_start(run: RunFolder) -> None:
    if not (run.exists() and run.checkpoints.steps()):
        run.require_run_or_empty()
        log.info(f"Waiting for the first checkpoint of {run.path}")
    while not (run.exists() and run.checkpoints.steps()):
        time.sleep(POLL_SECONDS)


def checkpoints_of(run: RunFolder, follow: bool, every: bool) -> Iterator[Checkpoint]:
    """Yield each checkpoint once, in order of step. Following ends at the run's last step."""
    done = -1
    while True:
        waiting = [step for step in run.checkpoints.steps() if step > done]
        # They are opened together, because the run deletes old ones while they wait their turn.
        opened = list(_readable(run, waiting if every else waiting[-1:]))
        yield from opened
        done = max([done, *(checkpoint.step for checkpoint in opened)])
        total = run.read().total_steps
        if not follow or (total is not None and max([done, *waiting]) >= total):
            return
        if not opened:
            done = max([done, *waiting])
            time.sleep(POLL_SECONDS)


def _readable(run: RunFolder, steps: list[int]) -> Iterator[Checkpoint]:
    for step in steps:
        try:
            yield Checkpoint(run.checkpoints.file(step))
        except UserError as error:
            log.warning(f"{error} Passing over it.")
