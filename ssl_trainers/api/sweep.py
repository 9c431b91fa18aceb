"""`sweep` trains one method with several settings, and shows the effect of each."""

from collections.abc import Sequence
from typing import Any, Unpack, overload

from ssl_trainers.api.report import write_report
from ssl_trainers.core.config.keywords import SweepKeywords
from ssl_trainers.core.config.own_data import Data
from ssl_trainers.evaluation.sweep.pipeline import swept
from ssl_trainers.evaluation.sweep.planning import plan_sweep
from ssl_trainers.evaluation.sweep.space import Vary
from ssl_trainers.trainers.registry import Method
from ssl_trainers.utils.files import PathLike, json_in, write_json


@overload
def sweep(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    vary: Vary | None = None,
    **settings: Unpack[SweepKeywords],
) -> dict[str, Any]: ...
@overload  # A method may have any settings of its own, so only the main ones can be checked.
def sweep(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    vary: Vary | None = None,
    trials: int | None = ...,
    repeats: int = ...,
    steps: int | None = ...,
    **settings: Any,
) -> dict[str, Any]: ...
def sweep(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    vary: Vary | None = None,
    val_data: Data = None,
    labelled_data: Data = None,
    test_data: Data = None,
    image_root: PathLike | None = None,
    config: PathLike | Sequence[PathLike] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train `method` with each combination of the values in `vary`, and rank the features.

    `vary` maps settings to their values, as in `{"temperature": [0.1, 0.5]}`. With `trials`, Optuna
    chooses so many combinations, and a value may be a range, such as `"1e-4..1e-2"`. `settings` are
    the flags of `ssl-trainers sweep METHOD`. The same call carries on after an interruption, and
    shares the trials with any other process that makes it. Writes `out`/report.html, and returns
    the content of `out`/results.json.
    """
    sets = {"val_data": val_data, "labelled_data": labelled_data, "test_data": test_data}
    places = {"method": method, "data": data, "out": out, "image_root": image_root}
    plan = plan_sweep(config, vary=vary, **places, **sets, **settings)
    folder = plan.trials.folder
    stored, page = folder / "results.json", folder / "report.html"
    with swept(plan) as results:
        if results != json_in(stored):  # Of several processes, only the first has to write.
            page.unlink(missing_ok=True)
            write_json(stored, results)
        if not page.exists():
            write_report([folder], page)
    return results
