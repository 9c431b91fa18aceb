"""A weight table pairs our variables with another library's, and converts in both directions."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Format = Literal["timm", "transformers", "slim"]  # torchvision's names are timm's
Arrays = Mapping[str, np.ndarray]
NORM_VARIABLES = ("gamma", "beta", "moving_mean", "moving_variance")
# PyTorch's kernels are [out, in] or [out, in, h, w], and Keras's [in, out] or [h, w, in, out].
_KERAS_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}


class UnknownNetwork(Exception):
    """The message says what is wrong with the weights, without naming their file."""


@dataclass(frozen=True)
class WeightTable:
    format: Format
    network: str  # timm's architecture, transformers' model_type or slim's scope
    names: Mapping[str, str]  # from ours to theirs; the first is the kernel that reads the image
    stem_channels: int  # the outputs of that kernel at --width 1
    settings: Mapping[str, Any]  # what the weights were trained with, such as `input_scaling`
    title: str = ""  # what a refusal calls the networks that the family imports from PyTorch

    def matches(self, stored: Arrays, description: Mapping[str, Any]) -> bool:
        """Say whether a file from PyTorch, with its config.json, holds this network.

        A variant that has the same variables but computes otherwise raises `UnknownNetwork`.
        """
        return set(self.names.values()) <= set(stored)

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

    def _axes(self, name: str, values: np.ndarray) -> tuple[int, ...]:
        is_transposed = self.format != "slim" and name.endswith("/kernel")
        return _KERAS_AXES[values.ndim] if is_transposed else tuple(range(values.ndim))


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
