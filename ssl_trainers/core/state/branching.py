"""A branch is a new run that carries on from a checkpoint of another."""

import os
import shutil
from dataclasses import replace

from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike


def branch(source: RunFolder, which: int | PathLike | None, target: RunFolder) -> None:
    """Make `target` what `source` was at that checkpoint, unless the same call has done so."""
    name = "newest" if which is None else str(which)
    origin = {"run": os.path.realpath(source.path), "checkpoint": name}
    if target.exists():
        origins = [one["branch_of"] for one in target.read().history if "branch_of" in one]
        if origins[-1:] != [origin]:
            raise UserError(f"{target.path} holds another run. Give --out a new folder.")
        if target.checkpoints.steps():
            return
    record, checkpoint = source.read(), source.checkpoint(which)
    step = checkpoint.step
    history = [*record.history, {"at_step": step, "branch_of": origin}]
    with target.locked():
        target.write(replace(record, history=history))
        target.write_metrics(line for line in source.metrics() if line["step"] <= step)
        if source.code.is_dir():
            shutil.copytree(source.code, target.code, dirs_exist_ok=True)
        # The checkpoint comes last, so that a branch that has one is complete.
        state = checkpoint.read(checkpoint.names)
        target.checkpoints.save(step, state, checkpoint.towers, checkpoint.seconds)
