"""Migrations let the runs of earlier releases keep their settings when a default changes."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ssl_trainers.core.config.settings import Settings

# What a run did if its config.yaml does not state the setting.
_FORMER_READING = {"image_stacks": "channels"}
_IF_UNSTATED = {"image_kind": "picture", "image_fit": "scale", "preset": "photo", **_FORMER_READING}
_IF_UNSTATED_ON_VIDEOS = {"decay_filter": ["*"]}
_IF_UNSTATED_IN_WSCI = {"epsilon_hat": False}
_IF_UNSTATED_IN_BILEVEL = {"loss_power": 0.0}
_IF_UNSTATED_IN_SPOT_ARTIFACTS = {
    "damage": "mean",
    "repair": "paper",
    "autoencoder_decoder": "bilinear",
    "pairs": True,
    "head": "dense",
    "mask_weight": 0.1,
}
_IF_UNSTATED_IN_POSEFIX = {"gate": False, "errors": "paper", "crop_around": "box"}
_IF_UNSTATED_IN_AUTOENCODER = {"decoder": "bilinear"}
_FORMER_ARTIFACTS_RECIPE = {
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "schedule": "linear",
    "warmup": 0.0,
    "momentum": 0.5,
    "epsilon": 1e-5,
    "weight_decay": 5e-5,
    "decay_kind": "loss",
    "bias_gradient": 2.0,
    "min_crop_area": 0.333,
    "colour_jitter": True,
}
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    **{method: {"model": "convnet4"} for method in ("simclr", "byol", "dino")},
    "vicreg": {"model": "convnet4", "batch_size": 64, "schedule": "cosine"},
    "autoencoder": _FORMER_ARTIFACTS_RECIPE | {"model": "encoder5"},
    "spot-artifacts": _FORMER_ARTIFACTS_RECIPE | {"batch_size": 16, "head_units": 256},
    "bilevel": {
        "batch_size": 64,
        "groups": 8,
        "optimizer": "momentum",
        "learning_rate": 0.1,
        "weight_decay": 5e-4,
        "decay_kind": "gradient",
    },
}

ConfigT = TypeVar("ConfigT", bound=Settings)


def with_unstated_settings(
    method: str, stored: Mapping[str, Any], is_video: bool
) -> dict[str, Any]:
    """Add the settings that did not exist when the run began, with the values that it used."""
    return {**_IF_UNSTATED, **_unstated_in_family(method, stored, is_video), **stored}


def with_former_defaults(config: ConfigT, method: str, stored: Mapping[str, Any]) -> ConfigT:
    """Put back the defaults that changed since the run began, so that its command resumes it."""
    is_video = bool(stored.get("frames"))
    former = _FORMER_READING | _FORMER_DEFAULTS.get(method, {})
    former |= _unstated_in_family(method, stored, is_video)
    fields = config.fields()
    return config.replace(
        **{
            name: fields[name].parse(value)
            for name, value in former.items()
            if stored[name] == value and getattr(config, name) == fields[name].default
        }
    )


def _unstated_in_family(method: str, stored: Mapping[str, Any], is_video: bool) -> dict[str, Any]:
    """A family is known by its settings, because a user's subclass has a name of its own."""
    if {"weight_gradient", "latent_size"} <= stored.keys():
        return _IF_UNSTATED_IN_WSCI
    if method == "autoencoder":  # It had no setting of its own.
        return _IF_UNSTATED_IN_AUTOENCODER
    if {"keep_rate", "autoencoder_model"} <= stored.keys():
        return _IF_UNSTATED_IN_SPOT_ARTIFACTS
    if {"skeleton", "head_filters"} <= stored.keys():
        return _IF_UNSTATED_IN_POSEFIX
    if {"groups", "damping"} <= stored.keys():
        return _IF_UNSTATED_IN_BILEVEL
    return _IF_UNSTATED_ON_VIDEOS if is_video else {}
