"""A skeleton says which joints a pose has, and what is known of each."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.yaml_text import dump, load, read_limited

# A joint's kind decides how often estimators get it wrong, and in which way.
KINDS = ("nose", "face", "shoulder", "arm", "hip", "knee", "ankle", "ignored")
Description = dict[str, dict[str, Any]]  # by joint, in the order of the keypoints


def _pair(name: str, kind: str, sigma: float, parent: str | None) -> Description:
    return {
        f"{side}_{name}": {
            "kind": kind,
            "sigma": sigma,
            "mirror": f"{other}_{name}",
            "parent": parent and parent.format(side),
        }
        for side, other in (("left", "right"), ("right", "left"))
    }


_NOSE: Description = {"nose": {"kind": "nose", "sigma": 0.026}}
_BODY = {
    **_pair("shoulder", "shoulder", 0.079, "nose"),
    **_pair("elbow", "arm", 0.072, "{}_shoulder"),
    **_pair("wrist", "arm", 0.062, "{}_elbow"),
    **_pair("hip", "hip", 0.107, "{}_shoulder"),
    **_pair("knee", "knee", 0.087, "{}_hip"),
    **_pair("ankle", "ankle", 0.089, "{}_knee"),
}
_EYES_AND_EARS = _pair("eye", "face", 0.025, "nose") | _pair("ear", "face", 0.035, "{}_eye")
_HEAD = {
    f"head_{end}": {"kind": "face", "sigma": 0.035, "parent": "nose"} for end in ("bottom", "top")
}
_PRESETS = {
    "coco": _NOSE | _EYES_AND_EARS | _BODY,
    "posetrack": _NOSE | _HEAD | _pair("ear", "ignored", 0.035, None) | _BODY,
}


@dataclass(frozen=True)
class Skeleton:
    """Each field has an entry for every joint."""

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    sigmas: tuple[float, ...]  # of COCO's keypoint similarity
    mirrored: tuple[int, ...]  # its own position, if it has no partner
    parents: tuple[int, ...]  # the other end of the bone that is drawn; likewise

    def __len__(self) -> int:
        return len(self.names)

    @property
    def used(self) -> np.ndarray:
        return np.array(self.kinds) != "ignored"

    @classmethod
    def parse(cls, text: str, origin: str = "--joints") -> "Skeleton":
        try:
            joints = {str(name): dict(entry) for name, entry in load(text, origin).items()}
        except (AttributeError, TypeError, ValueError):
            joints = {}
        if not joints:
            raise UserError(
                f"{origin} is no skeleton. Give a line of YAML for each joint, such as "
                "'left_eye: {kind: face, sigma: 0.025, mirror: right_eye, parent: nose}'."
            )
        for name, entry in joints.items():
            if fault := _fault(name, entry, joints):
                raise UserError(f"The joint {name} in {origin} {fault}. Correct it.")
        names, entries = tuple(joints), joints.values()
        mirrored, parents = (
            tuple(names.index(str(entry.get(key) or name)) for name, entry in joints.items())
            for key in ("mirror", "parent")
        )
        kinds = tuple(str(entry["kind"]).lower() for entry in entries)
        return cls(names, kinds, tuple(float(e["sigma"]) for e in entries), mirrored, parents)


def skeleton_text(source: str) -> str:
    """Return the checked YAML of a preset or a file."""
    if is_preset(source):
        return dump(_PRESETS[source.lower()], inline_leaves=True)
    try:
        text = re.sub(r"\r\n?", "\n", read_limited(Path(source)).decode("utf-8-sig"))
    except (OSError, UnicodeDecodeError):
        raise UserError(
            f"--skeleton {source} cannot be read. Give {', '.join(_PRESETS)} or a UTF-8 YAML file."
        ) from None
    Skeleton.parse(text, source)
    return text


def is_preset(source: str) -> bool:
    return source.lower() in _PRESETS


def _fault(name: str, entry: dict[str, Any], joints: Description) -> str | None:
    if unknown := sorted(map(str, set(entry) - {"kind", "sigma", "mirror", "parent"})):
        return f"has {first_few(unknown)}, which is not kind, sigma, mirror or parent"
    if str(entry.get("kind")).lower() not in KINDS:
        return f"needs a kind: {', '.join(KINDS)}"
    try:
        sigma = float(entry["sigma"])
    except (KeyError, TypeError, ValueError):
        sigma = 0
    if not 0 < sigma < math.inf:
        return "needs a sigma above 0"
    for key in ("mirror", "parent"):
        if entry.get(key) and str(entry[key]) not in joints:
            return f"has the {key} {entry[key]}, which is no joint"
    if entry.get("mirror") and str(joints[str(entry["mirror"])].get("mirror")) != name:
        return f"is not the mirror of its own mirror, {entry['mirror']}"
    return None


COCO = Skeleton.parse(skeleton_text("coco"))
