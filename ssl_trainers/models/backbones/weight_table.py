"""A weight table pairs our variables with another library's, and converts in both directions."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Library = Literal["timm", "transformers"]  # torchvision's names are timm's
Format = Literal[Library, "slim"]
Arrays = Mapping[str, np.ndarray]
Description = Mapping[str, Any]  # the content of config.json, which may be empty
NORM_VARIABLES = ("gamma", "beta", "moving_mean", "moving_variance")
# PyTorch's kernels are [out, in] or [out, in, h, w], and Keras's [in, out] or [h, w, in, out].
_KERAS_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}
_IDLE_IN_TIMM = r"num_classes|in_chans|\w*drop\w*|\w*_init\w*"  # They change no feature.


class UnknownNetwork(Exception):
    """The message says what is wrong with the weights, without naming their file."""


class NoCounterpart(Exception):
    """The message says what a library lacks to compute our network, and what to do instead."""


class Head(NamedTuple):
    """A linear head reads `features`, or else the mean of the last map."""

    kernel: np.ndarray  # [D, outputs]
    bias: np.ndarray
    reads_features: bool = True

    def named(self, scope: str) -> dict[str, np.ndarray]:
        return {f"{scope}.weight": self.kernel.T, f"{scope}.bias": self.bias}


class Counterpart(NamedTuple):
    """A library builds the network from its `description`, and loads its `variables`."""

    description: dict[str, Any]
    variables: dict[str, np.ndarray]


@dataclass(frozen=True)
class WeightTable:
    format: Format
    network: str  # timm's architecture, transformers' model_type or slim's scope
    names: Mapping[str, str]  # from ours to theirs; the first is the kernel that reads the image
    # A checkpoint of slim's states neither its width nor what it was trained with.
    stem_channels: int = 1  # the outputs of that kernel at --width 1
    settings: Mapping[str, Any] = field(default_factory=dict)  # such as `input_scaling`

    def imported(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        """Read each variable by their name, and return it under ours, in Keras's layout."""
        weights = {ours: read(theirs) for ours, theirs in self.names.items()}
        return {name: v.transpose(self._axes(name, v)) for name, v in weights.items()}

    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        """Return our variables under their names and in their layout. This inverts `imported`."""
        return {
            self.names[name]: values.transpose(np.argsort(self._axes(name, values)))
            for name, values in weights.items()
        }

    def require_all_named(self, stored: Collection[str], idle: str) -> None:
        """Refuse a variable that we would lose, unless it matches the pattern `idle`."""
        for name in sorted({*stored} - {*self.names.values()}):
            if not re.fullmatch(idle, name):
                raise UnknownNetwork(f"it has {name}, which the usual network lacks")

    def _axes(self, name: str, values: np.ndarray) -> tuple[int, ...]:
        is_transposed = self.format != "slim" and name.endswith("/kernel")
        return _KERAS_AXES[values.ndim] if is_transposed else tuple(range(values.ndim))


def layer_names(layers: Mapping[str, str]) -> dict[str, str]:
    """Name the variables of dense layers, convolutions and layer norms, given PyTorch's scopes."""
    return {
        f"{ours}/{variable}": f"{theirs}.{kind}"
        for ours, theirs in layers.items()
        for variable, kind in zip(
            ("gamma", "beta") if "norm" in ours else ("kernel", "bias"),
            ("weight", "bias"),
            strict=True,
        )
    }


def count_of(stored: Collection[str], scope: str) -> int:
    """Count the numbered layers in a scope, such as `blocks`."""
    inner = (name.removeprefix(f"{scope}.") for name in stored if name.startswith(f"{scope}."))
    return len({name.partition(".")[0] for name in inner})


def without_prefix(stored: Arrays, pattern: str) -> dict[str, np.ndarray]:
    """In a file that also holds a head, transformers prefixes the backbone's names."""
    return {re.sub(rf"^({pattern})\.", "", name): values for name, values in stored.items()}


def timm_arguments(description: Description, known: str, **usual: Any) -> dict[str, Any]:
    """Return timm's `model_args`. Each must be `known`, have its `usual` value, or be idle."""
    arguments = dict(description.get("model_args") or {})
    for name, value in arguments.items():
        is_usual = name in usual and value == usual[name]
        if not (is_usual or name in known.split() or re.fullmatch(_IDLE_IN_TIMM, name)):
            raise UnknownNetwork(f"it is built with {name}={value}")
    return arguments


def in_transformers(
    description: dict[str, Any], title: str, variables: Arrays, head: Mapping[str, np.ndarray]
) -> Counterpart:
    """Complete a network whose classes start with `title`. Its `head` may be empty."""
    prefix = f"{description['model_type']}." if head else ""
    kind = title + ("ForImageClassification" if head else "Model")
    prefixed = {prefix + name: values for name, values in variables.items()}
    return Counterpart({"architectures": [kind], **description}, {**prefixed, **head})


def slim_names(
    root: str, scopes: Mapping[str, str], norm: Collection[str] = NORM_VARIABLES
) -> dict[str, str]:
    """Name the variables of convolutions with batch norm, given slim's scope for each of ours."""
    names = {}
    for ours, theirs in scopes.items():
        kernel = "depthwise_weights" if theirs.endswith("depthwise") else "weights"
        names[f"{ours}/conv/kernel"] = f"{root}/{theirs}/{kernel}"
        names |= {f"{ours}/norm/{name}": f"{root}/{theirs}/BatchNorm/{name}" for name in norm}
    return names
