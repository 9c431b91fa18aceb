"""These functions read and write a ConvNeXt's variables as timm and transformers name them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    UnknownNetwork,
    WeightTable,
    count_of,
    in_transformers,
    layer_names,
    timm_arguments,
    without_prefix,
)

_MLP = ("/expand/kernel", "/contract/kernel")


class _Scopes(NamedTuple):
    stem: tuple[str, str]  # its convolution and its norm
    stages: str
    halving: str
    blocks: str
    block: tuple[str, ...]  # its depthwise convolution, norm, MLP and scale
    last_norm: str
    head: str


_SCOPES: dict[Library, _Scopes] = {
    "timm": _Scopes(
        ("stem.0", "stem.1"),
        "stages",
        "downsample",
        "blocks",
        ("conv_dw", "norm", "mlp.fc1", "mlp.fc2", "gamma"),
        "head.norm",
        "head.fc",
    ),
    "transformers": _Scopes(
        ("embeddings.patch_embeddings", "embeddings.layernorm"),
        "encoder.stages",
        "downsampling_layer",
        "layers",
        ("dwconv", "layernorm", "pwconv1", "pwconv2", "layer_scale_parameter"),
        "layernorm",
        "classifier",
    ),
}


class _Table(WeightTable):
    """Our MLPs are 1x1 convolutions, and Keras's depthwise kernels are [h, w, channels, 1]."""

    def imported(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        weights = _depthwise_swapped(super().imported(read))
        mlps = {name: v for name, v in weights.items() if name.endswith(_MLP)}
        return weights | {name: v.reshape(1, 1, *v.shape[-2:]) for name, v in mlps.items()}

    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        mlps = {name: v[0, 0] for name, v in weights.items() if name.endswith(_MLP)}
        return super().exported(_depthwise_swapped(weights) | mlps)


def tables(depths: Sequence[int]) -> list[WeightTable]:
    return [_table(library, depths) for library in _SCOPES]


def read(stored: Arrays, description: Description) -> tuple[dict[str, Any], Arrays] | None:
    """Return the --model-args and the weights, if these are a ConvNeXt's."""
    stored = without_prefix(stored, "convnext")
    found = (name for name, scopes in _SCOPES.items() if f"{scopes.stem[1]}.weight" in stored)
    if not (library := next(found, None)):
        return None
    scopes, usual = _SCOPES[library], {"act_layer": "gelu", "global_pool": "avg"}
    depths = [count_of(stored, f"{scopes.stages}.{n}.{scopes.blocks}") for n in range(4)]
    if not all(depths):
        return None
    timm_arguments(description, "depths dims conv_mlp", **usual)
    if (activation := description.get("hidden_act", "gelu")) != "gelu":
        raise UnknownNetwork(f"its activation is {activation}")
    table = _table(library, depths)
    table.require_all_named(stored, idle=rf"{scopes.head}\..*")
    weights = table.imported(stored.__getitem__)
    *patch, _, channels = weights["conv1/conv/kernel"].shape
    kernels = [weights[f"conv{n + 2}/block1/depthwise/kernel"].shape[:3] for n in range(4)]
    if patch != [4, 4] or kernels != [(7, 7, channels << n) for n in range(4)] or channels % 2:
        raise UnknownNetwork("its kernels or channels are not in the usual proportions")
    epsilon = 1e-6 if library == "timm" else description.get("layer_norm_eps", 1e-12)
    return {"depths": depths, "epsilon": epsilon}, weights


def write(
    library: Library, weights: Arrays, head: Head | None, depths: Sequence[int], epsilon: float
) -> Counterpart:
    table, scopes = _table(library, depths), _SCOPES[library]
    variables, on_top = table.exported(weights), head.named(scopes.head) if head else {}
    channels = [len(weights["conv1/conv/bias"]) << n for n in range(4)]
    if library == "timm":
        description = {
            "architecture": table.network,
            "model_args": {"depths": depths, "dims": channels},
            "pretrained_cfg": {"first_conv": scopes.stem[0], "classifier": scopes.head},
        }
        return Counterpart(description, variables | on_top)
    sizes = {"depths": depths, "hidden_sizes": channels, "layer_norm_eps": epsilon}
    return in_transformers({"model_type": table.network, **sizes}, "ConvNext", variables, on_top)


def _table(library: Library, depths: Sequence[int]) -> WeightTable:
    scopes = _SCOPES[library]
    names = layer_names({"conv1/conv": scopes.stem[0], "conv1/norm": scopes.stem[1]})
    for index, depth in enumerate(depths):
        stage, theirs = f"conv{index + 2}", f"{scopes.stages}.{index}"
        if index:
            halving = f"{theirs}.{scopes.halving}"
            names |= layer_names({f"{stage}/norm": f"{halving}.0", f"{stage}/conv": f"{halving}.1"})
        for n in range(depth):
            ours = f"{stage}/block{n + 1}"
            *layers, scale = (f"{theirs}.{scopes.blocks}.{n}.{name}" for name in scopes.block)
            own = (f"{ours}/{name}" for name in ("depthwise", "norm", "expand", "contract"))
            names |= layer_names(dict(zip(own, layers, strict=True)))
            names |= {f"{ours}/bias": names.pop(f"{ours}/depthwise/bias"), f"{ours}/scale": scale}
    names |= layer_names({"conv5/last_norm": scopes.last_norm})
    return _Table(library, "convnext_tiny" if library == "timm" else "convnext", names)


def _depthwise_swapped(weights: Arrays) -> dict[str, np.ndarray]:
    return {n: v.swapaxes(2, 3) if "/depthwise/" in n else v for n, v in weights.items()}
