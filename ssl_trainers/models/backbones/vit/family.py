"""`vit` follows Dosovitskiy et al., "An Image is Worth 16x16 Words", ICLR 2021. `dinov2` is its
case in Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision", TMLR 2024.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones.base import (
    FEATURES,
    Backbone,
    BackboneConfig,
    Imported,
    gentle_adam,
    numbered,
)
from ssl_trainers.models.backbones.vit import timm_format, transformers_format
from ssl_trainers.models.backbones.vit.layout import ACTIVATIONS, POOLINGS, Layout, usual_patch
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    WeightTable,
)
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError

_DINOV2 = Layout(384, 14, layer_scale=True, grid=(37, 37))
_LAYOUTS = {
    "vit": Layout(384, 1),  # ViT-Small; --vit-patch gives its patch
    "dinov2": _DINOV2,
    "dinov2-large": replace(_DINOV2, channels=1024, depth=24),
}
_FEWEST_CELLS = 8  # along a side, for weights that were trained on more


class ViT(Backbone):
    names = tuple(_LAYOUTS)
    title = "a ViT, DeiT, DINO, MAE, DINOv2 or CLIP's image tower"
    library_names = f"{timm_format.ARCHITECTURES}|{transformers_format.MODEL_TYPES}"
    is_decodable = False
    can_skip_patches = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        usual, is_plain = _LAYOUTS[config.model], config.model == "vit"
        patch = (config.vit_patch or 1) if is_plain else usual.patch
        fields: Any = self.model_args | {"grid": tuple(self.model_args["grid"])}
        self.layout = layout = Layout(self.scaled(usual.channels), patch, **fields)
        _require_possible(layout)
        self.channels = layout.channels
        self.layers = "patches", *numbered("block", layout.depth)
        self.stride = self.least_side = self.patch_multiple = patch
        if is_plain:
            self.pretrained_side = patch * min(layout.grid)
            self.classifies_by_token = layout.pooling == "token"
        if config.input_scaling or not is_plain:  # as downloaded weights bring one
            self.least_default_side = min(_FEWEST_CELLS * patch, self.pretrained_side)
            self.fine_tuning = gentle_adam(2e-5)

    def usual_args(self) -> Mapping[str, Any]:
        return _as_args(_LAYOUTS[self.config.model])

    def defaults(self, side: int) -> dict[str, Any]:
        return {"vit_patch": usual_patch(side)} if self.config.model == "vit" else {}

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """`features` is the class token after the last norm, or the mean of the last map."""
        parts = models.ViTTokens(self.layout, name="patches")(x)
        maps = {"patches": parts[-1]}
        for name in self.layers[1:]:
            parts = models.ViTBlock(self.layout, is_last=name == self.layers[-1], name=name)(parts)
            maps[name] = parts[-1]
        if self.layout.pooling != "token":
            return maps | {FEATURES: self.pooling()(parts[-1])}
        return maps | {FEATURES: keras.layers.Activation("linear", dtype="float32")(parts[0])}

    def visible_tokens(self, network: Any, x: Tensor, places: Tensor) -> dict[str, Tensor]:
        *others, grid = network.get_layer("patches")(x)
        patches = ops.reshape(grid, (-1, places.shape[-1], self.channels))
        parts, maps = [*others, ops.matmul(ops.cast(places, grid.dtype), patches)], {}
        for name in self.layers[1:]:
            parts = network.get_layer(name)(parts)
            maps[name] = parts[-1]
        return maps

    def weight_tables(self) -> list[WeightTable]:
        tables = timm_format.table(self.layout), transformers_format.table(self.layout)
        return [table for table in tables if table]

    @classmethod
    def imported(cls, stored: Arrays, description: Description) -> Imported | None:
        read = timm_format.read if timm_format.STEM in stored else transformers_format.read
        if not (found := read(stored, description)):
            return None
        layout, weights = found
        if layout.heads == replace(layout, heads=0).head_count:
            layout = replace(layout, heads=0)
        model = "vit"
        if layout.layer_scale and layout.patch == _DINOV2.patch and layout.class_token:
            model = "dinov2-large" if layout.depth == _LAYOUTS["dinov2-large"].depth else "dinov2"
        usual = _as_args(_LAYOUTS[model])
        config = BackboneConfig(
            model,
            layout.channels / _LAYOUTS[model].channels,
            vit_patch=layout.patch if model == "vit" else None,
            model_args={k: v for k, v in _as_args(layout).items() if v != usual[k]} or None,
        )
        return Imported(config, weights)

    def counterpart(
        self, library: Library, weights: Arrays, size: Sequence[int], head: Head | None
    ) -> Counterpart:
        write = timm_format.write if library == "timm" else transformers_format.write
        return write(self.layout, weights, size, head)


def _as_args(layout: Layout) -> dict[str, Any]:
    fields = asdict(layout) | {"grid": list(layout.grid)}
    return {name: value for name, value in fields.items() if name not in ("channels", "patch")}


def _require_possible(layout: Layout) -> None:
    poolings = POOLINGS if layout.class_token else POOLINGS[1:]
    for name, choices in (("activation", ACTIVATIONS), ("pooling", poolings)):
        if (value := getattr(layout, name)) not in choices:
            raise UserError(f"In --model-args, set {name} to {' or '.join(choices)}, not {value}.")
    if layout.channels % layout.head_count:
        raise UserError(
            f"{layout.heads} heads do not divide {layout.channels} channels. Change --width or "
            "--model-args."
        )
