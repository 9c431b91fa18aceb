import csv
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from safetensors.numpy import load_file

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.hub import WeightsUnavailable, hub_file
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.options import PICTURES
from ssl_trainers.datasets.loading.sets import array_checksums, array_set
from ssl_trainers.evaluation.extractors import open_extractor

ROOT = Path(__file__).parents[1]
PATIENCE = 600  # seconds; only what hangs takes so long
SAMPLE = ROOT / "ssl_trainers" / "demo_data"
CLASSES = ("across", "diagonal", "down")


def stripes(count, seed, side=16):
    """Images whose class is the direction of their stripes; colour and phase are random."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((side, side))
    labels = np.arange(count) % 3
    along = np.stack([rows, rows + columns, columns])[labels]
    waves = np.sin(along * 1.3 + random.uniform(0, 7, (count, 1, 1)))[..., None]
    images = random.uniform(90, 160, (count, 1, 1, 3)) + 60 * waves
    return (images + random.normal(0, 8, images.shape)).clip(0, 255).astype(np.uint8), labels


def write_folder(root, images, labels=None):
    for number, image in enumerate(images):
        folder = root if labels is None else root / CLASSES[labels[number]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number:03d}.png")
    return root


def extractor_or_skip(name):
    try:
        return open_extractor(name, Compute())
    except WeightsUnavailable as error:
        pytest.skip(str(error))


def python_with(package, variable):
    """An interpreter that has `package`, and the mark that skips tests if there is none."""
    python = os.environ.get(variable) or (importlib.util.find_spec(package) and sys.executable)
    return python, pytest.mark.skipif(not python, reason=f"needs {package}, or {variable}")


def output_of(python, program, given):
    """The program reads JSON, and prints some as its last line."""
    output = subprocess.check_output([python, "-c", program], input=json.dumps(given), text=True)
    return json.loads(output.splitlines()[-1])


def pixels_of(path):
    return np.asarray(Image.open(path))


def state(run, step=None):
    return load_file(RunFolder(run).checkpoint(step).path)


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def numpy(tensor):
    import keras

    return keras.ops.convert_to_numpy(tensor)


def tensor(array):
    import keras

    return keras.ops.convert_to_tensor(array)


def start(*arguments, prelude="", **environment):
    """The command line in a process of its own, after the Python statements of `prelude`."""
    prelude += "\nsys.modules['sklearn'] = None"  # Keras would spend a second or two importing it
    prelude += "\nfrom tests.unwatched import watch_only_on_request\nwatch_only_on_request()"
    prelude += "\nfrom tests.clocks import steady_the_clocks\nsteady_the_clocks()"
    program = f"import sys\n{prelude}\nfrom ssl_trainers.cli.main import main\nsys.exit(main())"
    inherited = {key: value for key, value in os.environ.items() if key != "KERAS_BACKEND"}
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=ROOT,
        env=inherited | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def dying(how, when):
    """The prelude that calls a function of `tests.deaths`."""
    return f"import tests.deaths\ntests.deaths.{how}({when!r})"


def finish(process, status=0):
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise AssertionError(f"The process ended or stalled:\n{process.communicate()[0]}")
        time.sleep(0.002)


def saved_beyond(run, step):
    return lambda: max(RunFolder(run).checkpoints.steps(), default=-1) >= step


def in_memory(pixels, classes=None):
    """An ImageSet of these uint8 images."""
    classes = [""] * len(pixels) if classes is None else list(map(str, classes))
    return array_set(
        "arrays", pixels, array_checksums(pixels), classes, pixels.shape[1:3], PICTURES
    )


def bands(count, seed, channels=5, side=16):
    """12-bit images whose last channel has stripes, within its four lowest bits."""
    images, labels = stripes(count, seed, side)
    noise = np.random.default_rng(seed).integers(0, 4096, (count, side, side, channels - 1))
    return np.concatenate([noise, 2000 + images[..., :1] // 16 * np.uint16(1)], -1).astype(
        "u2"
    ), labels


def write_tiffs(root, images, labels=None):
    for number, image in enumerate(images):
        folder = root if labels is None else root / CLASSES[labels[number]]
        folder.mkdir(parents=True, exist_ok=True)
        planes = np.moveaxis(image, -1, 0)
        tifffile.imwrite(folder / f"{number:03d}.tif", planes, photometric="minisblack")
    return root


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def weights_or_skip(name):
    try:
        hub_file(name, "model.safetensors", "")
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    return name


def write_poses(path, annotations, deviation=0.0):
    random, poses = np.random.default_rng(0), []
    for person in json.loads(annotations.read_text())["annotations"]:
        joints = np.reshape(person["keypoints"], (-1, 3)) + random.normal(0, deviation, (17, 3))
        entry = {"image_id": person["image_id"], "category_id": 1, "score": random.uniform(0.1, 1)}
        poses.append(entry | {"keypoints": joints.ravel().tolist()})
    path.write_text(json.dumps(poses))
    return path
