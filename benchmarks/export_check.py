"""Exported folders, opened in timm and transformers by the code on their model cards.

import_check.py --exports runs this.
"""

import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers import UserError, export, features, train, transfer
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluators.classification import predict_all
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import quietly

IN_PYTORCH = """
import pathlib, re, sys, numpy as np, transformers
from PIL import Image

transformers.logging.disable_progress_bar()
for folder in sys.argv[1:]:
    code = re.search(r"```python(.*?)```", pathlib.Path(folder, "README.md").read_text(), re.S)[1]
    stored, rows = np.load(f"{folder}.npz"), []
    for values in stored["images"]:
        picture = Image.fromarray(values.squeeze()) if values.dtype == np.uint8 else None
        exec(code, names := {"PATH": folder, "picture": picture, "values": values})
        rows.append(names["outputs"].numpy())
    error = np.abs(np.concatenate(rows) - stored["outputs"]).max()
    print(f"{pathlib.Path(folder).name}: largest error {error:.1e}", flush=True)
"""
_CHECKED = 2  # images
_SHORT = {"steps": 6, "batch_size": 4}
_RESNET = {"model": "resnet18", "resnet_variant": "torchvision"}
_SMALL_VIT = {"model": "vit", "width": 1 / 6, "model_args": {"depth": 2}}
_SMALL_CONVNEXT = {"model": "convnext", "width": 1 / 6, "model_args": {"depths": [1, 1, 2, 1]}}


def runs(folder: Path, photographs: str) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield short runs of the kinds that users have, each with images of the kind that it takes."""
    images = random_subset(open_images(photographs, (64, 64)), 12).take(np.arange(12))
    labels, grey = np.arange(12) % 3, images[..., :1]
    bands = np.tile(images, 5)[..., :13] * np.arange(3, 16, dtype=np.uint16)
    for name, method, data, settings in (
        ("resnet-grey", "rotation", grey, _RESNET | {"init": "timm/resnet18.a1_in1k"}),
        ("resnet-narrow", "supervised", images, _RESNET | {"width": 0.3}),
        ("mae-grey", "mae", grey, {}),
        ("vit", "supervised", images, _SMALL_VIT | {"input_scaling": "0.4,0.5,0.6/0.2,0.3,0.4"}),
        ("dinov2", "supervised", images, _SMALL_VIT | {"model": "dinov2", "image_size": 64}),
        ("convnext-13-bands", "supervised", bands, _SMALL_CONVNEXT),
    ):
        train(method, (data, labels), folder / name, **_SHORT | {"image_size": 64} | settings)
        yield folder / name, data
    data, options = (images, labels), {"baseline": False, "image_size": 64}
    transfer("facebook/dinov2-with-registers-small", data, data, folder / "probe", **options)
    yield folder / "probe", images
    options |= {"augment": True, "learning_rates": [0.01], "steps": 6}
    transfer(folder / "vit", data, data, folder / "augmented-probe", **options)
    yield folder / "augmented-probe", images
    for task, cells in (
        ("numbers", 50 + 20 * labels),
        ("tags", np.array(["a", "a;b", "b"])[labels]),
    ):
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number}.png")
        rows = (f"{number}.png,{cell}\n" for number, cell in enumerate(cells))
        (manifest := folder / f"{task}.csv").write_text("path,label\n" + "".join(rows))
        train("supervised", manifest, folder / task, task=task, **_SHORT, **_SMALL_CONVNEXT)
        yield folder / task, images


def check_exports(python: str, folder: Path, photographs: str, weights: Sequence[str]) -> None:
    large = random_subset(open_images(photographs, (224, 224)), _CHECKED).take(np.arange(_CHECKED))
    with quietly():
        sources = [*((name, large) for name in weights), *runs(folder, photographs)]
    written = []
    for source, images in sources:
        outputs, images = None, images[:_CHECKED]
        for library in ("timm", "transformers"):
            out = folder / f"{Path(source).name} in {library}"
            try:
                with quietly():
                    export(source, out, format=library)
                    outputs = _ours(source, images, out) if outputs is None else outputs
            except UserError as error:
                print(f"{out.name}: {str(error).partition(': ')[2] or error}", flush=True)
                continue
            np.savez(f"{out}.npz", images=images, outputs=outputs)
            written.append(out)
    subprocess.check_call([python, "-c", IN_PYTORCH, *written])


def _ours(source: str | Path, images: np.ndarray, out: Path) -> np.ndarray:
    if json.loads(Path(f"{out}.json").read_text())["network"] == "backbone":
        return features(source, images)
    np.savez(file := out.with_name("images.npz"), images=images)
    run = StoredRun(source, Compute(), None)
    return predict_all(run.load(), run.open_data(file, None))
