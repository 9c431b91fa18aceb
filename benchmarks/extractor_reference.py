"""The PyTorch side of extractor_check.py: features and logits by timm and by pytorch-fid."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_fid import inception
from safetensors.torch import load_file, save_file

folder, classic_file = Path(sys.argv[1]), sys.argv[2]
images = np.load(folder / "images.npy").astype(np.float32) / 255


def resized(side: int) -> torch.Tensor:
    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    large = [Image.fromarray(p).resize((side, side), Image.Resampling.BILINEAR) for p in planes]
    return torch.from_numpy(np.stack(large)).reshape(-1, 3, side, side)


def randomised(model: torch.nn.Module, x: torch.Tensor, name: str) -> str:
    """With the statistics of `x`, so that the features still depend on the image."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0.3, 0.3)
    model.train()(x)
    save_file(model.state_dict(), path := folder / f"random-{name}.safetensors")
    return str(path)


def record(name: str, choice: str, model: torch.nn.Module, x: torch.Tensor) -> None:
    seen = []
    model.fc.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    logits = model.eval()(x) - (model.fc.bias if name == "classic" else 0)
    np.savez(folder / f"{name}.npz", choice=choice, features=seen[0], logits=logits)


torch.manual_seed(0)
torch.set_grad_enabled(False)
for name, hub, side in (
    ("light", "resnet18.a1_in1k", 64),
    ("inception", "inception_v3.tv_in1k", 299),
):
    try:
        model, trained = timm.create_model(hub, pretrained=True), True
    except OSError:
        model, trained = timm.create_model(hub), False
    mean, deviation = (
        torch.tensor(model.pretrained_cfg[k])[:, None, None] for k in ("mean", "std")
    )
    x = (resized(side) - mean) / deviation
    record(name, name if trained else randomised(model, x, name), model, x)

no_download = mock.patch.object(inception, "load_state_dict_from_url")  # it would be a pickle
with no_download, mock.patch.object(torch.nn.Module, "load_state_dict"):
    model = inception.fid_inception_v3()
x = 2 * resized(299) - 1
if classic_file:
    model.load_state_dict(load_file(classic_file))
record("classic", classic_file or randomised(model, x, "classic"), model, x)
