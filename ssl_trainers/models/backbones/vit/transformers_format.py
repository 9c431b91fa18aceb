"""These functions read and write transformers' ViT, MAE, DINOv2 and CLIP.

The names are those in its files, which differ from the names of its modules.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_trainers.models.backbones.vit.layout import Layout
from ssl_trainers.models.backbones.vit.table import (
    POSITIONS,
    TOKEN,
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
    NoCounterpart,
    UnknownNetwork,
    count_of,
    in_transformers,
    without_prefix,
)

MODEL_TYPES = "vit|vit_mae|vit_msn|dinov2|dinov2_with_registers|clip|clip_vision_model"
_CLIP, _REGISTERS = "clip_vision_model", "dinov2_with_registers"
_TITLES = {"vit": "ViT", "dinov2": "Dinov2", _REGISTERS: "Dinov2WithRegisters", _CLIP: "CLIPVision"}
_ENDS = {
    "conv": "embeddings.patch_embeddings.projection",
    "positions": "embeddings.position_embeddings",
    "token": "embeddings.cls_token",
    "registers": "embeddings.register_tokens",
    "norm": "layernorm",
}
_CLIP_ENDS = {
    "conv": "embeddings.patch_embedding",
    "positions": "embeddings.position_embedding.weight",
    "token": "embeddings.class_embedding",
    "pre_norm": "pre_layrnorm",
    "norm": "post_layernorm",
}
_ATTENTION = [f"attention.attention.{name}" for name in ("query", "key", "value")]
_ATTENTION += ["attention.output.dense"]
_VIT_LAYERS = (
    "layernorm_before",
    *_ATTENTION,
    "layernorm_after",
    "intermediate.dense",
    "output.dense",
)
_DINOV2_LAYERS = "norm1", *_ATTENTION, "norm2", "mlp.fc1", "mlp.fc2"
_CLIP_ATTENTION = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
_CLIP_LAYERS = "layer_norm1", *_CLIP_ATTENTION, "layer_norm2", "mlp.fc1", "mlp.fc2"
# Heads, decoders and the text tower lie outside these two scopes.
_IDLE = r"(?!embeddings\.|encoder\.).*|.*\.(key\.bias|k_proj\.bias|\w+_tokens?|position_ids)"


class _Table(TokenTable):
    def exported(self, weights: Arrays) -> dict[str, np.ndarray]:
        stored, zeros = super().exported(weights), np.zeros(self.layout.channels, np.float32)
        keys = (theirs for ours, theirs in self.names.items() if ours.endswith("/key/kernel"))
        stored |= {name.replace("weight", "bias"): zeros for name in keys}
        if self.network == _CLIP:
            stored[self.names[TOKEN]] = weights[TOKEN]
            stored[self.names[POSITIONS]] = stored[self.names[POSITIONS]][0]
        elif self.network != "vit":
            stored["embeddings.mask_token"] = zeros[None]
        if self.network == _REGISTERS:
            stored.setdefault(_ENDS["registers"], zeros[None, None][:, :0])
        return stored


def table(layout: Layout) -> TokenTable | None:
    """Return the table of the one model that has this layout, if there is one."""
    is_plain = not (layout.layer_scale or layout.registers)
    if layout.pooling != "token":
        return None
    if is_plain and layout.pre_norm:
        kind, names = _CLIP, variable_names(layout, _CLIP_ENDS, "encoder.layers", _CLIP_LAYERS)
    elif is_plain:
        kind, names = "vit", variable_names(layout, _ENDS, "encoder.layer", _VIT_LAYERS)
    elif layout.layer_scale and not layout.pre_norm and (layout.antialias or not layout.registers):
        kind, scale = _REGISTERS if layout.antialias else "dinov2", "layer_scale{}.lambda1"
        names = variable_names(layout, _ENDS, "encoder.layer", _DINOV2_LAYERS, scale)
    else:
        return None
    return _Table("transformers", kind, names, layout=layout, placed=1)


def read(stored: Arrays, description: Description) -> tuple[Layout, dict[str, np.ndarray]] | None:
    stored = without_prefix(stored, f"{MODEL_TYPES}|vision_model")
    is_clip = f"{_CLIP_ENDS['conv']}.weight" in stored
    ends, blocks = (_CLIP_ENDS, "encoder.layers") if is_clip else (_ENDS, "encoder.layer")
    if f"{ends['conv']}.weight" not in stored:
        return None
    is_dinov2 = f"{blocks}.0.layer_scale1.lambda1" in stored
    if not (is_dinov2 or "model_type" in description):
        raise UnknownNetwork("no config.json beside it names its model_type")
    given = description.get("vision_config") or description
    if given.get("use_swiglu_ffn"):
        raise UnknownNetwork("its MLPs are gated")
    channels, *_, patch = stored[f"{ends['conv']}.weight"].shape
    expand = "mlp.fc1" if is_clip or is_dinov2 else "intermediate.dense"
    size = np.broadcast_to(given.get("image_size", 224), 2).tolist()
    registers = stored.get(_ENDS["registers"])
    layout = Layout(
        channels,
        patch,
        depth=count_of(stored, blocks),
        heads=given.get("num_attention_heads", 12 if "model_type" in description else 0),
        mlp_ratio=len(stored[f"{blocks}.0.{expand}.weight"]) / channels,
        activation=given.get("hidden_act", "quick_gelu" if is_clip else "gelu"),
        epsilon=given.get("layer_norm_eps", 1e-5 if is_clip else 1e-6 if is_dinov2 else 1e-12),
        layer_scale=is_dinov2,
        pre_norm=is_clip,
        registers=0 if registers is None else registers.shape[1],
        grid=grid_of(stored[ends["positions"]].shape[-2], 1, size, patch),
        antialias=registers is not None,
    )
    if not (names := table(layout)):
        raise UnknownNetwork("it mixes the layers of several models")
    return layout, read_weights(names, stored, _IDLE)


def write(layout: Layout, weights: Arrays, size: Sequence[int], head: Head | None) -> Counterpart:
    if not (names := table(layout)):
        raise NoCounterpart("it has no transformer with these --model-args. Give --format timm")
    kind, channels = names.network, layout.channels
    is_dinov2 = kind in ("dinov2", _REGISTERS)
    if not is_dinov2:  # The others resize their positions only on request.
        layout, weights = at_size(layout, weights, size)
        names = replace(names, layout=layout)
    if kind != "vit" and layout.grid[0] != layout.grid[1]:
        raise NoCounterpart(f"its {kind} needs a square grid of positions. Give --format timm")
    if is_dinov2 and layout.hidden % channels:
        raise NoCounterpart(f"its {kind} needs a whole mlp_ratio. Give --format timm")
    if head and not is_dinov2 and (kind == _CLIP or not head.reads_features):
        raise NoCounterpart(
            f"the head of its {kind} reads other tokens. Give --format timm, or --network backbone"
        )
    sides = [cells * layout.patch for cells in layout.grid] if is_dinov2 else list(size)
    description: dict[str, Any] = {
        "model_type": kind,
        "hidden_size": channels,
        "num_hidden_layers": layout.depth,
        "num_attention_heads": layout.head_count,
        "hidden_act": layout.activation,
        "layer_norm_eps": layout.epsilon,
        "patch_size": layout.patch,
        "image_size": sides[0] if sides[0] == sides[1] else sides,
    }
    variables = names.exported(weights)
    if is_dinov2:
        description["mlp_ratio"] = layout.hidden // channels
        description |= {"num_register_tokens": layout.registers} if kind == _REGISTERS else {}
        if head:  # Its head reads the class token, and then the mean of the patches.
            unread = (0, channels) if head.reads_features else (channels, 0)
            head = head._replace(kernel=np.pad(head.kernel, (unread, (0, 0))))
    else:
        description["intermediate_size"] = layout.hidden
    if kind == _CLIP:
        variables = {f"vision_model.{name}": values for name, values in variables.items()}
    elif kind == "vit" and not head:  # Else `pooler_output` would come from a random layer.
        description["pooler_act"] = "linear"
        identity = Head(np.eye(channels, dtype=np.float32), np.zeros(channels, np.float32))
        variables |= identity.named("pooler.dense")
    on_top = head.named("classifier") if head else {}
    return in_transformers(description, _TITLES[kind], variables, on_top)
