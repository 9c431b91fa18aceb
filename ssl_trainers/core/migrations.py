"""How the runs of earlier releases keep their settings when a default changes."""

from collections.abc import Mapping
from typing import Any

# What a run did if its config.yaml does not state the setting.
_IF_UNSTATED = {"image_kind": "picture", "image_fit": "scale", "preset": "photo"}
_IF_UNSTATED_ON_VIDEOS = {"decay_filter": ["*"]}


def with_unstated_settings(stored: Mapping[str, Any], is_video: bool) -> dict[str, Any]:
    """Add the settings that did not exist when the run began, with the values that it used."""
    return {**_IF_UNSTATED, **(_IF_UNSTATED_ON_VIDEOS if is_video else {}), **stored}
