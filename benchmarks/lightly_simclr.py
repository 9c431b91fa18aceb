"""SimCLR in lightly, set up as its documentation does for CIFAR-10, on our `convnet4`.

python benchmarks/lightly_simclr.py TRAIN.npz --minutes 10 --embed A.npz B.npz --out FEATURES.npz

It needs only `lightly`, so it can live in an environment of its own. `peer_race.py` calls it.
The defaults of the flags are the best that were found on two cores; docs/benchmarks.md lists them.
"""

import argparse
import itertools
import math
import os
import time

import numpy as np
import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from lightly.transforms.utils import IMAGENET_NORMALIZE
from PIL import Image
from torch import nn

WARM_UP_STEPS = 3  # not timed, as our compilation is not


class Views(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, colour_strength: float) -> None:
        self.images = images
        self.transform = SimCLRTransform(
            input_size=images.shape[1], cj_strength=colour_strength, gaussian_blur=0.0
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(Image.fromarray(self.images[index]))


def convnet4() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after, stride in [(3, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 2)]:
        convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def train(backbone: nn.Module, images: np.ndarray, args: argparse.Namespace) -> float:
    """Returns images per second; each image counts once for its two views."""
    model = nn.Sequential(backbone, SimCLRProjectionHead(256, 256, 128))
    model = model.to(memory_format=torch.channels_last)
    loader = torch.utils.data.DataLoader(
        Views(images, args.colour_strength),
        args.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
    )
    criterion = NTXentLoss(args.temperature)
    optimizer = torch.optim.SGD(model.parameters(), args.rate, momentum=0.9, weight_decay=5e-4)
    if args.adam:
        optimizer = torch.optim.AdamW(model.parameters(), args.rate)
    start = time.perf_counter()
    for step, views in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        if step <= WARM_UP_STEPS:
            start = time.perf_counter()
        if (progress := (time.perf_counter() - start) / (60 * args.minutes)) >= 1:
            break
        optimizer.param_groups[0]["lr"] = args.rate * (1 + math.cos(math.pi * progress)) / 2
        first, second = (model(x.contiguous(memory_format=torch.channels_last)) for x in views)
        criterion(first, second).backward()
        optimizer.step()
        optimizer.zero_grad()
    return (step - WARM_UP_STEPS) * args.batch_size / (time.perf_counter() - start)


@torch.no_grad()
def features(backbone: nn.Module, images: np.ndarray) -> np.ndarray:
    mean, deviation = (torch.tensor(IMAGENET_NORMALIZE[name]) for name in ("mean", "std"))
    batches = ((batch / 255 - mean) / deviation for batch in torch.from_numpy(images).split(128))
    return torch.cat([backbone.eval()(x.permute(0, 3, 1, 2)) for x in batches]).numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--adam", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--colour-strength", type=float, default=0.5)
    parser.add_argument("--temperature", type=float, default=0.2)
    parser.add_argument("--embed", nargs="*", default=[], help="sets to write the features of")
    parser.add_argument("--out")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    backbone = convnet4()
    speed = train(backbone, np.load(args.train)["images"], args)
    print(f"lightly: {speed:.0f} images/s")
    if args.out:
        torch.set_num_threads(os.cpu_count())
        embedded = [features(backbone, np.load(path)["images"]) for path in args.embed]
        np.savez(args.out, *embedded)
