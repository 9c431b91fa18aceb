"""This module computes the keys of format 1's first release, which hashed dataclasses' `repr`.

They are only read, so that the folders of `transfer`, `compare` and `evaluate` that hold them carry
on. The names and the order of the fields below are those of that release, and must not change.
"""

import dataclasses
from typing import Any

from ssl_trainers.core.config.method import Config
from ssl_trainers.trainers.supervised.base import LabelsConfig
from ssl_trainers.trainers.supervised.supervised import SupervisedConfig
from ssl_trainers.utils.keys import digest

_CONFIG = (
    "image_kind image_fit image_channels image_levels image_range image_key label_key model width "
    "resnet_variant halvings vit_patch input_scaling image_size stretch preset batch_size "
    "accumulate steps epochs minutes seed optimizer learning_rate schedule warmup momentum beta2 "
    "epsilon weight_decay decay_kind bias_gradient average_weights batch_norm train_scopes init "
    "init_scopes init_exclude init_exclude_keywords retrain options debug debug_steps "
    "debug_examples"
)
_LABELS = "class_weights labels_per_class held_out_fold folds group_by label_noise"
_TRIALS = "labels_per_class seed repeats folds group_by class_weights"
_ADDED_SINCE = ("epsilon_hat", "autoencoder_model_args")  # to the methods' own configs
_FIELDS = {
    "SupervisedConfig": f"{_CONFIG} min_crop_area mirror colour_jitter {_LABELS} lr_decay_factor "
    "lr_decay_epochs head test_crop dropout padded_crop",
    "VideoSupervisedConfig": f"{_CONFIG} {_LABELS} frames frame_rate crop min_scale mirror "
    "colour_jitter test_mirror",
    "LinearProbeConfig": f"{_CONFIG} class_weights layers pool test_crop",
    "Protocol": f"{_TRIALS} mode image_size crop ten_crop layers pool neighbours augment "
    "load_layers train_layers learning_rates steps epochs batch_size training",
    "Comparison": f"{_TRIALS} minutes model width image_size preset mode learning_rates "
    "finetune_steps",
    "Evaluation": "ten_crop follow every_checkpoint outputs batch_size debug",
    "DataInfo": "count height width channels classes fingerprint frame_rate class_counts fit white "
    "levels",
}


class FormerRepr:
    """This prints a dataclass as that release did, under the `name` that its class had then."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value, self._name = value, name or type(value).__qualname__

    def __repr__(self) -> str:
        others = {*Config.fields(), *_ADDED_SINCE}
        if isinstance(self._value, LabelsConfig):
            others.add("labels")
        if isinstance(self._value, SupervisedConfig):  # Another config may have its own `task`.
            others |= {"task", "target"}
        own = [f.name for f in dataclasses.fields(self._value) if f.name not in others]
        names = _FIELDS.get(self._name, " ".join([_CONFIG, *own])).split()
        return f"{self._name}({', '.join(f'{n}={getattr(self._value, n)!r}' for n in names)})"


def former_key(*parts: object) -> str:
    return digest(parts)
