"""Features of imported weights, beside those of the weights' own framework.

python benchmarks/import_check.py PHOTOGRAPHS --slim-python A/bin/python --torch-python B/bin/python

The first needs tf-slim and tf-keras, the second timm and transformers. Either may be left out.
--exports also opens what `export` writes of these weights and of runs, by each model card's code.
--store renews the features that the tests expect of DINOv2.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from export_check import check_exports
from slim_weights import seeded_images

from ssl_trainers import features
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.utils.console import quietly

ON_THE_HUB = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "facebook/dinov2-base",
    "facebook/dinov2-with-registers-small",
    "google/vit-base-patch16-224",
    "facebook/vit-mae-base",
    "timm/vit_small_patch16_224.dino",
    "timm/convnext_tiny.fb_in22k",
    "facebook/dinov2-small",
)
IN_PYTORCH = """
import sys, numpy as np, timm, torch, transformers

torch.set_grad_enabled(False)
folder, *names = sys.argv[1:]
images = np.load(f"{folder}/photographs.npy")
def scaled(mean, deviation):
    return torch.from_numpy((images / 255 - mean) / deviation).float().permute(0, 3, 1, 2)

for name in names:
    if name.startswith("timm/"):
        size = {"img_size": images.shape[1:3]} if "vit" in name else {}
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **size).eval()
        features = model(scaled(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        x = scaled(processor.image_mean, processor.image_std)
        unmasked = {"mask_ratio": 0.0} if "mae" in name else {}
        model = transformers.AutoModel.from_pretrained(name, **unmasked).eval()
        if "vit" in name:
            features = model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        else:
            features = model(x).pooler_output.flatten(1)
    np.savez(f"{folder}/{name.replace('/', '-')}.npz", images=images, features=features)
"""


def compare(init: str, reference: Path) -> None:
    stored = np.load(reference)
    with quietly():
        ours = features(init, reference, image_size=stored["images"].shape[1:3])
    error = np.abs(ours - stored["features"]).max()
    between = np.abs(np.diff(stored["features"], axis=0)).max()
    print(
        f"{Path(init).name}: largest error {error:.1e}; between images, {between:.2g}", flush=True
    )


def in_pytorch(python: str, folder: Path, images: np.ndarray, *names: str) -> list[Path]:
    np.save(folder / "photographs.npy", images)
    subprocess.check_call([python, "-c", IN_PYTORCH, folder, *names])
    return [folder / f"{name.replace('/', '-')}.npz" for name in names]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs")
    parser.add_argument("--slim-python")
    parser.add_argument("--torch-python")
    parser.add_argument("--weights", nargs="*", default=ON_THE_HUB)
    parser.add_argument("--exports", action="store_true")
    parser.add_argument("--store", metavar="FILE.npy")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if args.store:
            (file,) = in_pytorch(args.torch_python, folder, seeded_images(70, 56), ON_THE_HUB[-1])
            np.save(args.store, np.load(file)["features"])
        photographs = random_subset(open_images(args.photographs, (224, 160)), 4).take(np.arange(4))
        np.save(folder / "photographs.npy", photographs)
        if args.torch_python:
            references = in_pytorch(args.torch_python, folder, photographs, *args.weights)
            for name, reference in zip(args.weights, references, strict=True):
                compare(name, reference)
        if args.exports:
            check_exports(args.torch_python, folder, args.photographs, args.weights)
        if args.slim_python:
            script = Path(__file__).with_name("slim_reference.py")
            subprocess.check_call([args.slim_python, script, folder])
            for name in ("resnet_v1_50", "resnet_v1_101", "MobilenetV1", "InceptionV3"):
                compare(str(folder / f"{name}.ckpt"), folder / f"{name}.npz")
