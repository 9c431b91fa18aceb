"""How the runs of earlier releases keep their settings when a default changes."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ssl_trainers.core.settings import Settings

# What a run did if its config.yaml does not state the setting.
_IF_UNSTATED = {"image_kind": "picture", "image_fit": "scale", "preset": "photo"}
_IF_UNSTATED_ON_VIDEOS = {"decay_filter": ["*"]}
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {}

ConfigT = TypeVar("ConfigT", bound=Settings)


def with_unstated_settings(stored: Mapping[str, Any], is_video: bool) -> dict[str, Any]:
    """Add the settings that did not exist when the run began, with the values that it used."""
    return {**_IF_UNSTATED, **(_IF_UNSTATED_ON_VIDEOS if is_video else {}), **stored}


def with_former_defaults(config: ConfigT, method: str, stored: Mapping[str, Any]) -> ConfigT:
    """Put back the defaults that changed since the run began, so that its command resumes it."""
    former = _FORMER_DEFAULTS.get(method, {}) | (
        _IF_UNSTATED_ON_VIDEOS if stored.get("frames") else {}
    )
    fields = config.fields()
    return config.replace(
        **{
            name: fields[name].parse(value)
            for name, value in former.items()
            if stored[name] == value and getattr(config, name) == fields[name].default
        }
    )
