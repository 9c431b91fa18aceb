"""The trained encoders that `fit` joins: where they come from, and under which licence."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ssl_trainers.core.config.image_settings import MEASUREMENT_SETTINGS
from ssl_trainers.core.state.hub import WeightsUnavailable, hub_file, pinned
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.utils.console import log

DEFAULT_ENCODERS = ("facebook/dinov2-small", "timm/resnet18.a1_in1k")
_SECONDARY_SIDE = 128  # The default ResNet adds as much at this size as it would cost at 224.


def open_encoders(names: Sequence[str], command: str) -> tuple[list[TrainedBranch], list[str]]:
    """Return the encoders, and warnings of default ones that could not be downloaded."""
    if names:
        return [TrainedBranch.open(name) for name in dict.fromkeys(names)], []
    encoders, warnings = [], []
    for name, side in zip(DEFAULT_ENCODERS, (None, _SECONDARY_SIDE), strict=True):
        try:
            encoders.append(TrainedBranch.open(name, side))
        except WeightsUnavailable:
            warnings.append(
                f"{name} cannot be fetched from Hugging Face, so {command} goes on without it."
            )
            log.warning(warnings[-1])
    return encoders, warnings


def measurement_settings(encoders: Sequence[TrainedBranch]) -> dict[str, Any]:
    """An encoder that was trained on measurements expects them at its own levels."""
    stored = next((one.settings for one in encoders if one.settings.get("image_levels")), {})
    return {name: stored[name] for name in MEASUREMENT_SETTINGS if name in stored}


def licence_of(origin: str) -> str | None:
    """Return what a downloaded model's card states, and None for files on this machine."""
    from huggingface_hub import ModelCard

    if origin.startswith("/"):
        return None
    with suppress(Exception):  # The card may be missing, or hold anything.
        if licence := ModelCard.load(hub_file(pinned(origin), "README.md", "")).data.license:
            return str(licence)
    return f"see https://huggingface.co/{origin.partition('@')[0]}"
