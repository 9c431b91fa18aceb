"""The features of tiny networks in timm and transformers, which the tests hold ours against.

PYTHON_WITH_TORCH benchmarks/pytorch_reference.py tests/stored/pytorch.npz

Each library saves its network, and the saved variables are replaced by ones that follow from their
names. So the file needs only the shapes, config.json and the outputs.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

SIZE = 40, 56  # of the images, so that one side of the positions shrinks and the other grows
CLASSES = 3
_VIT = {"img_size": 48, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
_CONVNEXT = {"depths": [1, 2, 1, 1], "dims": [4, 8, 16, 32]}
IN_TIMM = {
    "vit": ("vit_small_patch16_224", _VIT),
    "vit-without-biases": ("vit_base_patch16_224_miil", _VIT | {"mlp_ratio": 1.5}),
    "vit-mean-then-norm": ("vit_base_patch16_224", _VIT | {"global_pool": "avg"}),
    "vit-without-token": ("vit_wee_patch16_reg1_gap_256", _VIT),
    "vit-of-patches": ("vit_base_patch16_gap_224", _VIT),
    "deit3": ("deit3_small_patch16_224", _VIT | {"img_size": [48, 32]}),
    "dinov2-registers": ("vit_small_patch14_reg4_dinov2", _VIT),
    "clip": ("vit_base_patch32_clip_quickgelu_224", _VIT),
    "convnext": ("convnext_tiny", _CONVNEXT),
    "convnext-atto": ("convnext_atto", _CONVNEXT),
}
_BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_TOKENS = _BLOCKS | {"image_size": 48, "patch_size": 8}
_PLAIN = _TOKENS | {"intermediate_size": 24}
_TEXT = _BLOCKS | {"num_hidden_layers": 1, "intermediate_size": 8}
_STAGES = {"depths": [1, 2, 1, 1], "hidden_sizes": [4, 8, 16, 32]}
_RESNET = {"depths": [2] * 4, "hidden_sizes": [4, 10, 20, 38], "embedding_size": 4}
IN_TRANSFORMERS = {
    "vit": ("ViTForImageClassification", _PLAIN),
    "mae": ("ViTMAEForPreTraining", _PLAIN | {"mask_ratio": 0.0, "decoder_num_hidden_layers": 1}),
    "dinov2": ("Dinov2ForImageClassification", _TOKENS | {"patch_size": 14}),
    "dinov2-registers": ("Dinov2WithRegistersForImageClassification", _TOKENS),
    "clip": ("CLIPModel", {"vision_config": _PLAIN, "text_config": _TEXT}),
    "clip-tower": ("CLIPVisionModel", _PLAIN | {"hidden_act": "gelu"}),
    "convnext": ("ConvNextForImageClassification", _STAGES),
    "resnet": ("ResNetForImageClassification", _RESNET | {"layer_type": "basic"}),
}


def seeded_pixels() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (2, *SIZE, 3), np.uint8)


def seeded_variable(name: str, shape: list[int]) -> np.ndarray:
    """Scale the values so that every variable moves the features, which stay near one."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if name.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    if len(shape) == 1 and name.endswith(("weight", "running_var")):
        return 1 + values / 8
    is_kernel = name.endswith("weight") and "position" not in name
    return np.asarray(values / np.float32(np.prod(shape[1:]) ** 0.5 if is_kernel else 2))


def _seed(folder: Path) -> dict[str, list[int]]:
    shapes = {n: list(v.shape) for n, v in load_file(folder / "model.safetensors").items()}
    variables = {name: seeded_variable(name, shape) for name, shape in shapes.items()}
    save_file(variables, folder / "model.safetensors", {"format": "pt"})
    return shapes


def _in_timm(folder: Path, images, architecture: str, arguments: dict) -> tuple:
    import timm

    model = timm.create_model(architecture, num_classes=CLASSES, **arguments)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    shapes, resized = _seed(folder), {"img_size": SIZE} if "img_size" in arguments else {}
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **resized).eval()
    x = images(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return shapes, model.forward_head(model.forward_features(x), pre_logits=True)


def _in_transformers(folder: Path, images, kind: str, arguments: dict) -> tuple:
    import transformers

    built = getattr(transformers, kind)
    built(built.config_class(num_labels=CLASSES, **arguments)).save_pretrained(folder)
    shapes, model = _seed(folder), built.from_pretrained(folder).eval()
    tower = getattr(model, "vision_model", model.base_model)
    resized = {"interpolate_pos_encoding": True} if kind.startswith(("ViT", "CLIP")) else {}
    outputs = tower(images((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), **resized)
    pooled = getattr(outputs, "pooler_output", None)
    return shapes, outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def main(out: str) -> None:
    import torch

    def images(mean, deviation):
        scaled = (seeded_pixels() / 255 - mean) / deviation
        return torch.from_numpy(scaled).float().permute(0, 3, 1, 2)

    torch.set_grad_enabled(False)
    cases = {}
    libraries = ("timm", IN_TIMM, _in_timm), ("transformers", IN_TRANSFORMERS, _in_transformers)
    for library, networks, run in libraries:
        for name, network in networks.items():
            with tempfile.TemporaryDirectory() as folder:
                shapes, features = run(Path(folder), images, *network)
                cases[f"{library}/{name}"] = {
                    "description": json.loads(Path(folder, "config.json").read_text()),
                    "shapes": shapes,
                    "features": features.double().round(decimals=6).tolist(),
                }
    np.savez_compressed(out, cases=json.dumps(cases).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
