"""These functions read and write timm's `VisionTransformer`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ssl_trainers.models.backbones.vit.layout import Layout
from ssl_trainers.models.backbones.vit.table import (
    TokenTable,
    at_size,
    grid_of,
    read_weights,
    variable_names,
)
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    UnknownNetwork,
    count_of,
    timm_arguments,
)

STEM = "patch_embed.proj.weight"
# No shape tells the number of heads, so it comes from the size in the architecture's name.
_HEADS = {"tiny": 3, "xsmall": 4, "wee": 4, "little": 5, "small": 6, "medium": 8, "mediumd": 8}
_HEADS |= {"betwixt": 10, "base": 12, "large": 16, "huge": 16, "giant": 16, "gigantic": 16}
_UNUSUAL_HEADS = {"vit_base_patch16_gap_224": 16}
ARCHITECTURES = (
    rf"(?:vit|deit3?)_({'|'.join(_HEADS)})_patch\d+(_reg\d)?"
    r"(_gap|_clip|_clip_quickgelu|_dinov2)?(_\d+)?(_miil)?"
)
_SIZES = {192: "tiny", 384: "small", 1024: "large"}
_CLIP_EPSILON = 1e-5
_KNOWN = (
    "img_size patch_size embed_dim depth num_heads mlp_ratio qkv_bias init_values class_token "
    "no_embed_class reg_tokens pre_norm fc_norm global_pool act_layer dynamic_img_size"
)
_JOINED = ("query", "key", "value")


class _Table(TokenTable):
    """timm joins the queries, keys and values in one layer."""

    def imported(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        weights = super().imported(read)
        for name, values in weights.items():
            if (layer := name.split("/")[1]) in _JOINED:
                weights[name] = np.split(values, 3, axis=-1)[_JOINED.index(layer)]
        return weights

    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        joined, zeros = dict(weights), np.zeros(self.layout.channels, np.float32)
        for name in (name for name in weights if "/query/" in name):
            parts = [joined.pop(name.replace("query", layer), zeros) for layer in _JOINED]
            joined[name] = np.concatenate(parts, axis=-1)
        return super().exported(joined)


def table(layout: Layout, last_norm: str | None = None) -> TokenTable:
    ends = {"conv": "patch_embed.proj", "positions": "pos_embed", "pre_norm": "norm_pre"}
    ends |= {"token": "cls_token", "registers": "reg_token"}
    ends["norm"] = last_norm or ("fc_norm" if layout.pooling == "mean_then_norm" else "norm")
    layers = "norm1", *["attn.qkv"] * 3, "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"
    names = variable_names(layout, ends, "blocks", layers, "ls{}.gamma")
    # Only its name can give a network another epsilon than 1e-6.
    is_clip = layout.epsilon == _CLIP_EPSILON
    size = "base_patch16_clip" if is_clip else f"{_SIZES.get(layout.channels, 'base')}_patch16"
    placed = 0 if layout.registers else int(layout.class_token)
    return _Table("timm", f"vit_{size}_224", names, layout=layout, placed=placed)


def read(stored: Arrays, description: Description) -> tuple[Layout, dict[str, np.ndarray]]:
    if not (named := re.fullmatch(ARCHITECTURES, name := description.get("architecture", ""))):
        raise UnknownNetwork("no config.json beside it names its architecture")
    usual = {"qk_norm": False, "final_norm": True, "pool_include_prefix": False}
    given = timm_arguments(description, _KNOWN, **usual)
    if (pooling := given.get("global_pool", "avg" if "_gap" in name else "token")) == "avg":
        pooling = "mean_then_norm" if "fc_norm.weight" in stored else "mean"
    elif pooling != "token":
        raise UnknownNetwork(f"it is built with global_pool={pooling}")
    channels, *_, patch = stored[STEM].shape
    class_token = "cls_token" in stored
    registers = stored["reg_token"].shape[1] if "reg_token" in stored else 0
    stated = description.get("pretrained_cfg", description).get("input_size", (224, 224))[-2:]
    size = np.broadcast_to(given.get("img_size", stated), 2).tolist()
    layout = Layout(
        channels,
        patch,
        depth=count_of(stored, "blocks"),
        heads=given.get("num_heads", _UNUSUAL_HEADS.get(name, _HEADS[named[1]])),
        mlp_ratio=len(stored["blocks.0.mlp.fc1.weight"]) / channels,
        activation=given.get("act_layer") or ("quick_gelu" if "quickgelu" in name else "gelu"),
        epsilon=_CLIP_EPSILON if "_clip" in name else 1e-6,
        layer_scale="blocks.0.ls1.gamma" in stored,
        pre_norm="norm_pre.weight" in stored,
        class_token=class_token,
        registers=registers,
        grid=grid_of(stored["pos_embed"].shape[1], class_token + registers, size, patch),
        antialias=True,
        pooling=pooling,
    )
    names = table(layout, "fc_norm" if "fc_norm.weight" in stored else "norm")
    return layout, read_weights(names, stored, idle=r"head\..*")


def write(layout: Layout, weights: Arrays, size: Sequence[int], head: Head | None) -> Counterpart:
    if head and not head.reads_features and layout.pooling == "token":
        layout = replace(layout, pooling="mean")
    layout, weights = at_size(layout, weights, size)
    names, ratio = table(layout), layout.hidden / layout.channels
    arguments = {
        "img_size": list(size),
        "patch_size": layout.patch,
        "embed_dim": layout.channels,
        "depth": layout.depth,
        "num_heads": layout.head_count,
        # timm rounds the product down.
        "mlp_ratio": ratio if ratio.is_integer() else math.nextafter(ratio, math.inf),
        "act_layer": layout.activation,
        "pre_norm": layout.pre_norm,
        "class_token": layout.class_token,
        "reg_tokens": layout.registers,
        "no_embed_class": not names.placed,
        "global_pool": "token" if layout.pooling == "token" else "avg",
        "fc_norm": layout.pooling == "mean_then_norm",
    } | ({"init_values": 1.0} if layout.layer_scale else {})
    notes = {"first_conv": "patch_embed.proj", "classifier": "head", "fixed_input_size": True}
    return Counterpart(
        {"architecture": names.network, "model_args": arguments, "pretrained_cfg": notes},
        names.exported(weights) | (head.named("head") if head else {}),
    )
