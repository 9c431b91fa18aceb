"""Learn image features without labels, and see whether they help.

The names below are the public interface; every module under this package is internal.
"""

from typing import TYPE_CHECKING, Any

from ssl_trainers.deferred import import_on_demand

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ssl_trainers.api.comparing import compare as compare
    from ssl_trainers.api.demonstrating import demo as demo
    from ssl_trainers.api.embedding import embed as embed
    from ssl_trainers.api.embedding import features as features
    from ssl_trainers.api.evaluating import evaluate as evaluate
    from ssl_trainers.api.exporting import export as export
    from ssl_trainers.api.inspecting import inspect as inspect
    from ssl_trainers.api.predicting import predict as predict
    from ssl_trainers.api.ranking import rank as rank
    from ssl_trainers.api.refining import refine as refine
    from ssl_trainers.api.reporting import write_report as write_report
    from ssl_trainers.api.sampling import sample as sample
    from ssl_trainers.api.scoring import score as score
    from ssl_trainers.api.training import resume as resume
    from ssl_trainers.api.training import train as train
    from ssl_trainers.api.transferring import transfer as transfer
    from ssl_trainers.conformance import check as check
    from ssl_trainers.core.batch import Batch as Batch
    from ssl_trainers.core.batch import Montage as Montage
    from ssl_trainers.core.batch import Outcome as Outcome
    from ssl_trainers.core.config import Config as Config
    from ssl_trainers.core.hooks import Hook as Hook
    from ssl_trainers.core.hooks import Status as Status
    from ssl_trainers.core.optimizers import SGD as SGD
    from ssl_trainers.core.optimizers import Adam as Adam
    from ssl_trainers.core.parts import Part as Part
    from ssl_trainers.core.parts import Phase as Phase
    from ssl_trainers.core.parts import WeightDecay as WeightDecay
    from ssl_trainers.core.settings import setting as setting
    from ssl_trainers.core.trainer import Trainer as Trainer
    from ssl_trainers.datasets.ranges import convert_range as convert_range
    from ssl_trainers.errors import Interrupted as Interrupted
    from ssl_trainers.errors import TrainingDiverged as TrainingDiverged
    from ssl_trainers.errors import UserError as UserError
    from ssl_trainers.errors import WorkerLost as WorkerLost
    from ssl_trainers.models.layers import BatchNorm as BatchNorm

_MODULES = {
    "check": "conformance",
    "compare": "api.comparing",
    "convert_range": "datasets.ranges",
    "demo": "api.demonstrating",
    "embed": "api.embedding",
    "evaluate": "api.evaluating",
    "export": "api.exporting",
    "features": "api.embedding",
    "inspect": "api.inspecting",
    "predict": "api.predicting",
    "rank": "api.ranking",
    "refine": "api.refining",
    "resume": "api.training",
    "sample": "api.sampling",
    "score": "api.scoring",
    "train": "api.training",
    "transfer": "api.transferring",
    "write_report": "api.reporting",
    "Batch": "core.batch",
    "Montage": "core.batch",
    "Outcome": "core.batch",
    "Config": "core.config",
    "Hook": "core.hooks",
    "Status": "core.hooks",
    "Adam": "core.optimizers",
    "SGD": "core.optimizers",
    "Part": "core.parts",
    "Phase": "core.parts",
    "WeightDecay": "core.parts",
    "setting": "core.settings",
    "Trainer": "core.trainer",
    "BatchNorm": "models.layers",
    "Interrupted": "errors",
    "TrainingDiverged": "errors",
    "UserError": "errors",
    "WorkerLost": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    return import_on_demand(__name__, _MODULES, name)
