"""A sender is the process that follows a run folder, and copies what is new to one tracker.

Its input is one line, which says how training ended. Each line of its output is for the user.
"""

import os
import signal
import sys
import threading
import time
import traceback
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ssl_trainers.core.logs.tracking.senders import FINISHED, WARNING
from ssl_trainers.core.logs.tracking.trackers import TRACKERS, Step, Tracker
from ssl_trainers.core.state.run_folder import Record, RunFolder
from ssl_trainers.utils.files import json_in, write_json
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.locks import acquire

_PERIOD, _LONGEST_PERIOD, _LONGEST_RETRY = 5.0, 60.0, 300.0  # seconds
_TIME_SHARE = 0.05  # that reading a long metrics.jsonl may take
_STEPS_AT_ONCE = 50


class Copier:
    """A copier sends each step once. Its position is stored in the run, for each destination."""

    def __init__(self, run: RunFolder, tracker: Tracker, say: Callable[[str], None]) -> None:
        self._run, self._tracker, self._say = run, tracker, say
        self._file = run.tracking / f"{tracker.name}-{content_key(to=tracker.destination)[:8]}.json"
        self._sent = json_in(self._file) or {"id": uuid.uuid4().hex, "step": -1}
        self._is_open = False
        self._described: Record | None = None

    def copy(self, outcome: str | None) -> None:
        """Send what is new. An `outcome`, which is empty after a kill, closes the remote run."""
        steps = self._steps()
        results = self._results(steps) if outcome == FINISHED else {}
        has_news = max(steps, default=-1) > self._sent["step"]
        if not (self._is_open or has_news or (results and results != self._sent.get("results"))):
            return
        self._open()
        # The newest step may yet get pictures, and a killed process may have left half of one.
        whole = sorted(steps) if outcome else sorted(steps)[:-1]
        new = [steps[number] for number in whole if number > self._sent["step"]]
        for start in range(0, len(new), _STEPS_AT_ONCE):
            self._tracker.send(part := new[start : start + _STEPS_AT_ONCE])
            self._sent["step"] = part[-1].number
            if self._tracker.is_synchronous:
                write_json(self._file, self._sent)
        if outcome is not None:
            self._tracker.close(outcome, results)
            write_json(self._file, self._sent | {"results": results})

    def _open(self) -> None:
        if not self._is_open:
            title = "/".join(self._run.path.parts[1:][-2:])
            remote_id, address = self._tracker.open(self._sent["id"], title)
            if remote_id != self._sent["id"]:  # The remote run is new, so it needs every step.
                self._sent = {"id": remote_id, "step": -1}
            write_json(self._file, self._sent)
            self._is_open = True
            self._say(f"Logging to {self._tracker.name}: {address}")
        if (record := self._run.read()) != self._described:
            changing = {"total_steps": record.total_steps, **vars(record.sources), **record.runtime}
            self._tracker.describe({"method": record.method, **record.settings}, changing)
            self._described = record

    def _results(self, steps: Mapping[int, Step]) -> dict[str, float]:
        """Return the numbers of results.json, less those that only repeat the last step's."""
        logged = steps[max(steps)].scalars if steps else {}
        return dict(_numbers({k: v for k, v in self._run.results().items() if k not in logged}))

    def _steps(self) -> dict[int, Step]:
        """The scalars are read first, as the pictures of their earlier steps are then whole."""
        scalars = {line.pop("step"): line for line in self._run.metrics()}
        pictures: dict[int, dict[str, Path]] = defaultdict(dict)
        for step, tag, file in self._run.montages():
            pictures[step][tag + "_animated" * (file.suffix == ".gif")] = file
        return {n: Step(n, scalars.get(n, {}), pictures[n]) for n in {*scalars, *pictures}}


def _numbers(results: Mapping[str, Any], prefix: str = "final/") -> Iterator[tuple[str, float]]:
    for name, value in results.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value


class _Training:
    """The sender learns here that training has ended, and then has a limited time to live."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.outcome: str | None = None
        self.ended = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        self.outcome = os.read(0, 100).decode().strip()
        self.ended.set()
        time.sleep(self._patience)
        os._exit(1)  # If training was killed, nobody else would end a client that hangs.


def _follow(name: str, run: RunFolder, training: _Training, say: Callable[[str], None]) -> bool:
    """Copy until training ends, and tell whether everything was sent."""
    copier, failures = None, 0
    while True:
        outcome, started = training.outcome, time.process_time()
        try:
            copier = copier or Copier(run, TRACKERS[name](run.tracking), say)
            copier.copy(outcome)
            failures = 0
        except Exception as error:
            traceback.print_exc()
            if not failures:
                reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                say(f"{WARNING}Logging to {name} failed, which does not stop training. {reason}")
            failures += 1
        if outcome is not None:
            return not failures
        spent = time.process_time() - started
        pause = min(_PERIOD * 2 ** min(failures, 10), _LONGEST_RETRY)
        training.ended.wait(max(pause, min(spent / _TIME_SHARE, _LONGEST_PERIOD)))


def main(name: str, folder: str, patience: str) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm signals every process of a task.
    run, training, messages = RunFolder(folder), _Training(float(patience)), os.dup(1)

    def say(text: str) -> None:
        with suppress(OSError):  # Training may have been killed.
            os.write(messages, f"{text}\n".encode(errors="replace"))

    while not run.exists():  # A start that is refused leaves nothing behind.
        if training.ended.wait(0.2) and not run.exists():
            return 0
    run.tracking.mkdir(exist_ok=True)
    with (run.tracking / f"{name}.log").open("ab") as client_output:
        os.dup2(client_output.fileno(), 1)
        os.dup2(client_output.fileno(), 2)
    with acquire(run.tracking / f".{name}.lock"):  # That of a killed run may still be sending.
        return 0 if _follow(name, run, training, say) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
