"""`compare` trains several methods for the same time, and ranks their features."""

from collections.abc import Sequence
from typing import Any, Unpack

from ssl_trainers.api.report import write_report
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import CompareKeywords
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide
from ssl_trainers.core.logs.tracking.senders import trackers_of
from ssl_trainers.core.state.onnx_files import is_onnx
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.compare.candidates import Comparison
from ssl_trainers.evaluation.compare.pipeline import compared, methods_to_train
from ssl_trainers.tasks.registry import with_inferred_task
from ssl_trainers.trainers.registry import Method
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute

DEFAULT_METHODS = ("simclr", "vicreg", "byol", "dino", "mae", "rotation")


def compare(
    data: Data,
    out: PathLike,
    *,
    methods: Sequence[str | Method] = DEFAULT_METHODS,
    val_data: Data = None,
    labelled_data: Data = None,
    test_data: Data = None,
    image_root: PathLike | None = None,
    **settings: Unpack[CompareKeywords],
) -> dict[str, Any]:
    """Train each of `methods` on `data` for the same time, and rank their features.

    A name with a slash is ranked as it is: weights on Hugging Face, or a run.
    `settings` are the flags of `ssl-trainers compare`, such as `minutes`. The same call carries on
    after an interruption. Writes `out`/report.html, and returns the content of `out`/results.json.
    """
    own, reading, shared = divide(settings, Comparison, ImageSettings, Runtime)
    comparison, runtime = Comparison.parse(own), Runtime.parse(shared)
    trackers_of(runtime)  # A missing extra would fail every method in turn.
    prepare(choose_backend(runtime.backend))  # a user's method may import Keras
    named = [methods] if isinstance(methods, str) else list(methods)
    named = [f"./{one}" if is_onnx(str(one)) and "/" not in str(one) else one for one in named]
    given = [name for name in named if isinstance(name, str) and "/" in name]
    trained = methods_to_train([name for name in named if name not in given], comparison, given)
    if find_cluster().size > 1:
        raise UserError("compare runs on one machine. Start it once, outside the cluster.")
    folder = results_folder(out, "compare", [data, val_data, labelled_data, test_data, image_root])
    paths = [as_source(one, reading) for one in (data, val_data, labelled_data, test_data)]
    sources = Sources(paths[0], paths[1], absolute(image_root), paths[2])
    labelled = sources.labelled_data or sources.data
    comparison = Comparison.parse(with_inferred_task(own, sources.val_data or labelled))
    with compared(
        trained, given, sources, paths[3], folder, comparison, reading, runtime
    ) as results:
        write_report([folder], folder / "report.html")
    return results
