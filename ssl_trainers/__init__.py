"""Learn image features without labels, and see whether they help.

The names below are the public interface; every module under this package is internal.
"""

from typing import TYPE_CHECKING, Any

from ssl_trainers.utils.deferred import import_on_demand

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ssl_trainers.api.check import check as check
    from ssl_trainers.api.compare import compare as compare
    from ssl_trainers.api.demo import demo as demo
    from ssl_trainers.api.embed import embed as embed
    from ssl_trainers.api.embed import features as features
    from ssl_trainers.api.evaluate import evaluate as evaluate
    from ssl_trainers.api.export import export as export
    from ssl_trainers.api.inspect import inspect as inspect
    from ssl_trainers.api.predict import predict as predict
    from ssl_trainers.api.rank import rank as rank
    from ssl_trainers.api.refine import refine as refine
    from ssl_trainers.api.report import write_report as write_report
    from ssl_trainers.api.sample import sample as sample
    from ssl_trainers.api.score import score as score
    from ssl_trainers.api.train import resume as resume
    from ssl_trainers.api.train import train as train
    from ssl_trainers.api.transfer import transfer as transfer
    from ssl_trainers.core.config.method import Config as Config
    from ssl_trainers.core.config.settings import setting as setting
    from ssl_trainers.core.method.batch import Batch as Batch
    from ssl_trainers.core.method.batch import Montage as Montage
    from ssl_trainers.core.method.batch import Outcome as Outcome
    from ssl_trainers.core.method.parts import Part as Part
    from ssl_trainers.core.method.parts import Phase as Phase
    from ssl_trainers.core.method.parts import WeightDecay as WeightDecay
    from ssl_trainers.core.optimization.optimizers import SGD as SGD
    from ssl_trainers.core.optimization.optimizers import Adam as Adam
    from ssl_trainers.core.training.hooks import Hook as Hook
    from ssl_trainers.core.training.hooks import Status as Status
    from ssl_trainers.datasets.decode.ranges import convert_range as convert_range
    from ssl_trainers.models.layers import BatchNorm as BatchNorm
    from ssl_trainers.trainers.base import Trainer as Trainer
    from ssl_trainers.utils.errors import Interrupted as Interrupted
    from ssl_trainers.utils.errors import TrainingDiverged as TrainingDiverged
    from ssl_trainers.utils.errors import UserError as UserError
    from ssl_trainers.utils.errors import WorkerLost as WorkerLost

_MODULES = {
    "check": "api.check",
    "compare": "api.compare",
    "convert_range": "datasets.decode.ranges",
    "demo": "api.demo",
    "embed": "api.embed",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "features": "api.embed",
    "inspect": "api.inspect",
    "predict": "api.predict",
    "rank": "api.rank",
    "refine": "api.refine",
    "resume": "api.train",
    "sample": "api.sample",
    "score": "api.score",
    "train": "api.train",
    "transfer": "api.transfer",
    "write_report": "api.report",
    "Batch": "core.method.batch",
    "Montage": "core.method.batch",
    "Outcome": "core.method.batch",
    "Config": "core.config.method",
    "Hook": "core.training.hooks",
    "Status": "core.training.hooks",
    "Adam": "core.optimization.optimizers",
    "SGD": "core.optimization.optimizers",
    "Part": "core.method.parts",
    "Phase": "core.method.parts",
    "WeightDecay": "core.method.parts",
    "setting": "core.config.settings",
    "Trainer": "trainers.base",
    "BatchNorm": "models.layers",
    "Interrupted": "utils.errors",
    "TrainingDiverged": "utils.errors",
    "UserError": "utils.errors",
    "WorkerLost": "utils.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    return import_on_demand(__name__, _MODULES, name)
