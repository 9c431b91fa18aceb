"""Our extractors beside the frameworks of their weights, on photographs.

python benchmarks/extractor_check.py PHOTOGRAPHS [--python PYTHON] [--classic FILE.safetensors]

PYTHON needs torch, torchvision, timm and pytorch-fid, and runs extractor_reference.py. Where
trained weights cannot be had, both sides get the same random ones, and the line says so.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluation.extractors import open_extractor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photographs")
parser.add_argument("--python", default=sys.executable)
parser.add_argument("--classic", default="", help="the weights of published FID scores")
args = parser.parse_args()

images = random_subset(open_images(args.photographs, (200, 260)), 8)
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    np.save(folder / "images.npy", images.take(np.arange(len(images))))
    script = Path(__file__).with_name("extractor_reference.py")
    subprocess.run([args.python, script, folder, args.classic], check=True)
    engine = Compute().start()
    for path in sorted(folder.glob("*.npz")):
        expected = np.load(path)
        extractor = open_extractor(str(expected["choice"]), Compute())
        found = extractor.encoder(engine, images)
        errors = [
            f"{key} {np.abs(ours - expected[key]).max() / ours.std(axis=0).mean():.1e}"
            for key, ours in found.items()
        ]
        print(
            f"{extractor.name}: largest error over the spread between images: {', '.join(errors)}"
        )
