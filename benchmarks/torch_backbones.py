"""The PyTorch twins of our backbones, which backbone_speed.py runs in a process of their own.

Each line of the input is JSON that names a cell, or a number of calls to time.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.flop_counter import FlopCounterMode
from torch_reference import Residual, block, classifier

IN_TIMM = {
    "mobilenet": "mobilenetv1_100",
    "inception-v3": "inception_v3",
    "convnext": "convnext_tiny",
    "dinov2": "vit_small_patch14_dinov2",
    "dinov2-large": "vit_large_patch14_dinov2",
}
VITS = {"vit4": (4, 128, 4, 2), "vit12": (12, 192, 3, 4)}  # depth, channels, heads, MLP ratio


class Branches(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def alexnet(has_lrn: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    widths = itertools.pairwise((3, 96, 256, 384, 384, 256))
    for n, (pair, size) in enumerate(zip(widths, (11, 5, 3, 3, 3), strict=True)):
        if n in (1, 2):
            layers += [nn.MaxPool2d(3, 2, 1), *[nn.LocalResponseNorm(5)] * has_lrn]
        has_norm, groups = n == 4 or not has_lrn, 1 if n in (0, 2) else 2
        conv = nn.Conv2d(*pair, size, 1 if n else 4, size // 2, groups=groups, bias=not has_norm)
        layers += [conv, *[nn.BatchNorm2d(pair[1])] * has_norm, nn.ReLU(inplace=True)]
    return layers


def small_inception() -> list[nn.Module]:
    layers, c = [nn.Sequential(nn.Conv2d(3, 96, 3, bias=False), *block(3, 96, 3)[1:])], 96
    mixes = (32, 32), (32, 48), 80, (112, 48), (96, 64), (80, 80), (48, 96), 96, *[(176, 160)] * 2
    for mix in mixes:
        if isinstance(mix, int):
            layers.append(Branches([block(c, mix, 3, 2), nn.MaxPool2d(3, 2, 1)]))
        else:
            layers.append(Branches([block(c, mix[0], 1), block(c, mix[1], 3)]))
        c = c + mix if isinstance(mix, int) else sum(mix)
    return layers


def discriminator(is_spectral: bool, halvings: int) -> list[nn.Module]:
    widths = [min(64 << level, 1024) for level in range(halvings + 1)]
    pairs = list(itertools.pairwise(widths))
    if not is_spectral:
        first = nn.Conv2d(3, 64, 3, padding=1), nn.LeakyReLU(0.2)
        return [*first, *(block(*pair, 4, 2, 0.2) for pair in pairs)]
    shapes = [(3, 64, 3, 1), *(s for a, b in pairs for s in ((a, a, 4, 2), (a, b, 3, 1)))]
    return [nn.Sequential(spectral_norm(nn.Conv2d(*s, 1)), nn.LeakyReLU(0.1)) for s in shapes]


def twin(config: dict[str, Any], side: int) -> nn.Module:
    """Build the network from images to `features`."""
    model = config["model"]
    if model in VITS:
        shape = dict(
            zip(("depth", "embed_dim", "num_heads", "mlp_ratio"), VITS[model], strict=True)
        )
        options = {"class_token": False, "qkv_bias": False, "act_layer": nn.ReLU}
        return VisionTransformer(side, config["vit_patch"], 3, 0, "avg", **shape, **options)
    if model == "vit":
        return VisionTransformer(side, config["vit_patch"], 3, 0, embed_dim=384, num_heads=6)
    if model.startswith("dinov2"):
        return timm.create_model(IN_TIMM[model], num_classes=0, img_size=side // 14 * 14)
    if model == "convnet4" or config["resnet_variant"] == "small":
        return classifier(model, 1)[:-1]
    if model.startswith("dctnet"):
        fixed = nn.Conv2d(3, 96, 6, 2, bias=False).requires_grad_(False)
        first = nn.ReflectionPad2d((2, 3, 2, 3)), fixed, nn.BatchNorm2d(96, affine=False), nn.ReLU()
        middle = [block(96, 128, 3, 2), block(128, 256, 3, 2)]
        if model == "dctnet-fine":
            middle[1][0] = nn.Conv2d(128, 256, 3, bias=False)
            middle[0][-1] = middle[1][-1] = nn.SiLU()
        layers = [*first, *middle, block(256, 768, 1)]
    elif model.startswith("alexnet"):
        layers = alexnet(model.endswith("lrn"))
    elif model == "resnet20":
        widths = itertools.pairwise([16] * 4 + [32] * 3 + [64] * 3)
        layers = [block(3, 16, 3), *(Residual(a, b, b // a) for a, b in widths)]
    elif model == "inception-small":
        layers = small_inception()
    elif model == "encoder5":
        layers = [block(3, 32, 3, 1, 0.2), *(block(32 << n, 64 << n, 2, 2, 0.2) for n in range(4))]
    elif model in ("dcgan", "sngan"):
        layers = discriminator(model == "sngan", config["halvings"])
    else:
        return timm.create_model(IN_TIMM.get(model, model), num_classes=0)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def prepared(cell: dict[str, Any]) -> tuple[Callable[[], None], dict[str, int]]:
    """Return one call's work, with the largest batch whose forward pass fits the cell's `flop`."""
    side = cell["side"] // 14 * 14 if "dinov2" in cell["config"]["model"] else cell["side"]
    network = twin(cell["config"], side).to(memory_format=torch.channels_last).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        features = network(torch.zeros(1, 3, side, side)).shape[1]
    size = max(
        n for n in (2, 4, 8, 16, 32) if n == 2 or n * counter.get_total_flops() < cell["flop"]
    )
    size = cell.get("batch_size", size)
    x = torch.randn(size, 3, side, side).to(memory_format=torch.channels_last)
    whole, labels = nn.Sequential(network, nn.Linear(features, 10)), torch.arange(size) % 10
    optimizer = torch.optim.Adam(whole.train(cell["trains"]).parameters(), 1e-4)

    def call() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=cell["precision"] == "bfloat16"):
            if not cell["trains"]:
                with torch.inference_mode():
                    network(x)
                return
            loss = functional.cross_entropy(whole(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return call, {"batch_size": size, "weights": sum(p.numel() for p in network.parameters())}


if __name__ == "__main__":
    for line in sys.stdin:
        if isinstance(request := json.loads(line), dict):
            work, answer = prepared(request)
        else:
            start = time.perf_counter()
            for _ in range(request):
                work()
            answer = time.perf_counter() - start
        print(json.dumps(answer), flush=True)
