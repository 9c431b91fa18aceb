"""Legends and tables name a result by its method, backbone and image size, not by its folder."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

RANDOM_START = "random start"
_MOST_SETTINGS = 2  # that a caption lists; any more, and the folder's name says it better


@dataclass(frozen=True)
class Caption:
    """`settings` and `folder` serve only to tell this result from others of the same caption."""

    method: str
    backbone: str = ""
    size: str = ""
    note: str = ""  # how it was measured, if results differ in that
    settings: Mapping[str, Any] = field(default_factory=dict)
    folder: str = ""

    @classmethod
    def of(cls, network: Mapping[str, Any], **others: Any) -> "Caption":
        """`network` has the keys of `Record.network`. Earlier releases stored only some of them."""
        method, backbone = network["trained_by"], network.get("model", "")
        method = RANDOM_START if method == "random" else method
        if os.path.isabs(method):  # These weights are a local file.
            method = os.path.basename(method)
        if (width := network.get("width") or 1) != 1:
            backbone += f" ×{width:g}"
        sides = network.get("image_size") or ()
        size = "×".join(map(str, dict.fromkeys(sides))) + " px" * bool(sides)
        return cls(method, backbone, size, **others)

    @property
    def network(self) -> str:
        return ", ".join(filter(None, (self.backbone, self.size)))

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.method, self.network)))


def told_apart(captions: Mapping[str, Caption]) -> dict[str, Caption]:
    """Where captions are equal, add the few settings in which they differ, or else the folders."""
    groups, distinct = defaultdict(list), dict(captions)
    for name, caption in captions.items():
        groups[str(caption), caption.note].append(name)
    for names in (names for names in groups.values() if len(names) > 1):
        details = _differences([captions[name] for name in names])
        for name, detail in zip(names, details, strict=True):
            distinct[name] = replace(captions[name], method=f"{captions[name].method} ({detail})")
    return distinct


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _differences(captions: list[Caption]) -> list[str]:
    keys = dict.fromkeys(key for caption in captions for key in caption.settings)
    values = {key: [as_text(one.settings.get(key)) for one in captions] for key in keys}
    differing = [
        [f"{key.replace('_', ' ')} {text or 'unset'}" for text in texts]
        for key, texts in values.items()
        if len(set(texts)) > 1
    ]
    details = [", ".join(parts) for parts in zip(*differing, strict=True)]
    is_enough = len(differing) <= _MOST_SETTINGS and len(set(details)) == len(captions)
    return details if is_enough else [caption.folder for caption in captions]
