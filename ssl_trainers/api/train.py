"""The functions `train` and `resume` start a run and carry it on."""

from collections.abc import Sequence
from typing import Any, Unpack, overload

from ssl_trainers.core.config.keywords import RuntimeKeywords, TrainKeywords
from ssl_trainers.core.config.own_data import Data
from ssl_trainers.trainers.registry import Method
from ssl_trainers.trainers.runs.planning import plan_resuming, plan_training
from ssl_trainers.trainers.runs.training import execute_plan
from ssl_trainers.utils.files import PathLike


@overload
def train(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    **settings: Unpack[TrainKeywords],
) -> dict[str, Any]: ...
@overload  # A method may have any settings of its own, so only the main ones can be checked.
def train(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    steps: int | None = ...,
    epochs: float | None = ...,
    minutes: float | None = ...,
    batch_size: int = ...,
    learning_rate: float = ...,
    **settings: Any,
) -> dict[str, Any]: ...
def train(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    val_data: Data = None,
    labelled_data: Data = None,
    image_root: PathLike | None = None,
    val_image_root: PathLike | None = None,
    config: PathLike | Sequence[PathLike] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train `method` on `data` in the run folder `out`, or carry on the run that is there.

    `settings` are the flags of `ssl-trainers train METHOD`, with underscores. They override the
    YAML files `config`, which may state the other arguments too. Returns the run's results.json.
    """
    sets = {"data": data, "val_data": val_data, "labelled_data": labelled_data}
    roots = {"image_root": image_root, "val_image_root": val_image_root}
    return execute_plan(plan_training(config, method=method, out=out, **sets, **roots, **settings))


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    data: Data = None,
    checkpoint: int | PathLike | None = None,
    out: PathLike | None = None,
    **runtime: Unpack[RuntimeKeywords],
) -> dict[str, Any]:
    """Carry on `run` with its stored settings. Returns the content of its results.json.

    `steps` lengthens it, `data` says where its data has moved to, and `runtime` may name another
    `backend`, number of `towers`, and so on. With `out`, the run stays as it is, and a branch of
    it carries on in that folder, from `checkpoint` or the newest.
    """
    return execute_plan(plan_resuming(run, steps, data, checkpoint, out, **runtime))
