"""Hooks run a user's code around steps and epochs. They cannot change the run's result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.method import Config
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_callable


@dataclass(frozen=True)
class Status:
    run: Path
    step: int  # steps completed
    total_steps: int
    epoch: int  # counted from 0
    scalars: Mapping[str, float]  # of the newest step; empty until this process has taken one


class Hook:
    """Override any of these. One that is named by its dotted path is built from the config."""

    def __init__(self, config: Config | None = None) -> None:
        self.config = config

    def before_epoch(self, status: Status) -> None: ...

    def before_step(self, status: Status) -> None: ...

    def after_step(self, status: Status) -> None: ...

    def after_epoch(self, status: Status) -> None: ...

    def on_exception(self, status: Status, error: BaseException) -> None:
        """React to an error or a signal. The run is saved if it can be, and then ends."""


def build_hooks(named: Sequence[Any], config: Config) -> list[Hook]:
    """Build hooks from dotted paths, classes and instances."""
    found = (import_callable(one, "--hooks") if isinstance(one, str) else one for one in named)
    hooks = [one(config) if callable(one) and not isinstance(one, Hook) else one for one in found]
    for name, hook in zip(named, hooks, strict=True):
        if not isinstance(hook, Hook):
            raise UserError(f"--hooks {name} is not a subclass of ssl_trainers.Hook.")
    return hooks


class HookCalls:
    """An epoch is ⌈examples / batch⌉ steps, and the run's end also ends one."""

    def __init__(
        self, hooks: Sequence[Hook], run: Path, total: int, every: int, batches: float
    ) -> None:
        self._hooks, self._run, self._total = hooks, run, total
        self._every, self._epoch = every, math.ceil(batches)
        self._scalars: Mapping[str, float] = {}

    @property
    def periods(self) -> tuple[int, int]:
        return self._every, self._epoch

    def before(self, step: int) -> None:
        status = self._status(step, step // self._epoch)
        self._call("before_epoch", step % self._epoch == 0, status)
        self._call("before_step", step % self._every == 0, status)

    def after(self, step: int, scalars: Mapping[str, float]) -> None:
        self._scalars = scalars
        status = self._status(step, (step - 1) // self._epoch)
        self._call("after_step", step % self._every == 0, status)
        self._call("after_epoch", step % self._epoch == 0 or step == self._total, status)

    def failed(self, step: int, error: BaseException) -> None:
        self._call("on_exception", True, self._status(step, step // self._epoch), error)

    def _status(self, step: int, epoch: int) -> Status:
        return Status(self._run, step, self._total, epoch, self._scalars)

    def _call(self, name: str, is_due: bool, *arguments: Any) -> None:
        for hook in self._hooks if is_due else ():
            getattr(hook, name)(*arguments)
