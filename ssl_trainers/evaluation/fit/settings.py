"""The settings of `fit`."""

from ssl_trainers.core.config.settings import setting
from ssl_trainers.tasks.registry import TaskSettings


class FitSettings(TaskSettings):
    minutes: float = setting(5.0, "the time that it may take, downloads aside", above=0)
    labels: int | None = setting(
        None, "use only this many labelled images; the others join the pool", at_least=1
    )
    labels_per_class: int | None = setting(
        None, "use only this many labels of each class; the other images join the pool", at_least=1
    )
    encoders: tuple[str, ...] = setting(
        (), "runs, weights or ONNX files; by default DINOv2-small and ResNet-18 from Hugging Face"
    )
    group_by: str | None = setting(None, "a manifest's column, whose groups no fold divides")
    seed: int = setting(0, "decides the labels that are drawn, and the folds", at_least=0)
