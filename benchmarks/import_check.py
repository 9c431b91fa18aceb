"""Features after --init, beside those of the weights' own framework.

python benchmarks/import_check.py PHOTOGRAPHS --slim-python A/bin/python --torch-python B/bin/python

The first needs tf-slim and tf-keras, the second timm and transformers.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from ssl_trainers import embed, train
from ssl_trainers.console import quietly
from ssl_trainers.datasets.loading import open_images
from ssl_trainers.datasets.sampling import random_subset

ON_THE_HUB = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50")
IN_PYTORCH = """
import sys, numpy as np, timm, torch, transformers
from timm.data import IMAGENET_DEFAULT_MEAN as mean, IMAGENET_DEFAULT_STD as deviation

torch.set_grad_enabled(False)
folder, *names = sys.argv[1:]
images = np.load(f"{folder}/photographs.npy")
x = torch.from_numpy((images / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
for name in names:
    if name.startswith("timm/"):
        features = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()(x)
    else:
        features = transformers.AutoModel.from_pretrained(name).eval()(x).pooler_output.flatten(1)
    np.savez(f"{folder}/{name.replace('/', '-')}.npz", images=images, features=features)
"""


def compare(init: str, reference: Path) -> None:
    run, file, stored = (
        reference.with_name(f"run-{reference.stem}"),
        reference.with_name("e.h5"),
        np.load(reference),
    )
    settings = {"image_size": stored["images"].shape[1:3], "batch_size": 2, "monitor_images": 0}
    with quietly():
        train(
            "rotation", reference, run, init=init, steps=1, train_scopes="rotation_head", **settings
        )
        embed(run, reference, file)
    with h5py.File(file) as ours:
        error = np.abs(ours["emb"][:] - stored["features"]).max()
    between = np.abs(np.diff(stored["features"], axis=0)).max()
    print(
        f"{Path(init).name}: largest error {error:.1e}; between images, {between:.2g}", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs")
    parser.add_argument("--slim-python", default=sys.executable)
    parser.add_argument("--torch-python", default=sys.executable)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        photographs = random_subset(open_images(args.photographs, (224, 160)), 4)
        np.save(folder / "photographs.npy", photographs.take(np.arange(len(photographs))))
        subprocess.check_call([args.torch_python, "-c", IN_PYTORCH, folder, *ON_THE_HUB])
        subprocess.check_call(
            [args.slim_python, Path(__file__).with_name("slim_reference.py"), folder]
        )
        for name in ON_THE_HUB:
            compare(name, folder / f"{name.replace('/', '-')}.npz")
        for name in ("resnet_v1_50", "resnet_v1_101", "MobilenetV1", "InceptionV3"):
            compare(str(folder / f"{name}.ckpt"), folder / f"{name}.npz")
