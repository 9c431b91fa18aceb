"""Folders of tiny networks, as timm and transformers saved them."""

import json

import numpy as np
from safetensors.numpy import save_file

from benchmarks.pytorch_reference import seeded_variable
from ssl_trainers import models
from ssl_trainers.core.method.variables import named_layers, own_weights
from ssl_trainers.core.state.pytorch_files import from_disk
from tests.helpers import ROOT, numpy, tensor

CASES = json.loads(np.load(ROOT / "tests/stored/pytorch.npz")["cases"].item())


def variables_of(case):
    return {name: seeded_variable(name, shape) for name, shape in CASES[case]["shapes"].items()}


def write_case(case, folder, **changes):
    folder.mkdir(exist_ok=True)
    save_file(variables_of(case), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CASES[case]["description"] | changes))
    return folder


def features_of(folder, pixels):
    """Run the folder's network eagerly, which is quicker than `features` compiles."""
    design, weights, _ = from_disk(folder)
    backbone = models.backbone(design, pixels.shape[-1])
    for scope, layer in named_layers(backbone, "backbone"):
        for variable in own_weights(layer):
            variable.assign(weights.pop(f"{scope}/{variable.name}"))
    assert not weights
    return numpy(backbone(tensor(np.float32(pixels) / 127.5 - 1))["features"])
