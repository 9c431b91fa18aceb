"""The manual's commands and programs, run as written but for their length and width."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.figures import write_scenes
from ssl_trainers.cli.main import main
from ssl_trainers.trainers.registry import METHODS
from tests.footage import drifting, write_video
from tests.helpers import (
    CLASSES,
    ROOT,
    bands,
    read_csv,
    stripes,
    write_folder,
    write_poses,
    write_tiffs,
)
from tests.pytorch_folders import write_case
from tests.tasks import shapes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = (
    "comparing.md",
    "curating.md",
    "distilling.md",
    "few-labels.md",
    "generation.md",
    "onnx-encoders.md",
    "pytorch.md",
    "scientific-images.md",
    "tasks.md",
    "transfer.md",
    "tutorial-classifier.md",
    "tutorial-paper.md",
    "volumes.md",
    "writing-a-method.md",
    "wrong-labels.md",
)
# Other tests load the real weights. Here a tiny transformer stands in for them.
DOWNLOADS, STAND_IN = ("timm/resnet18.a1_in1k", "facebook/dinov2-small"), "./tiny-vit"
FIRST_RUNS = """
ssl-trainers train vicreg --data photos --out runs/vicreg
ssl-trainers train supervised --data labelled/train --out runs/classifier
"""


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def command_lines(script):
    return [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]


def commands(script):
    lines = (words for words in command_lines(script) if "--help" not in words)
    return [words[1:] for words in lines if words[:1] == ["ssl-trainers"]]


def shortened(words):
    """Of a flag that is given twice the last counts, so most changes are only appended."""
    command = words[0]
    if "--minutes" in words:
        del words[(place := words.index("--minutes")) : place + 2]
    narrow = ["--width", "0.125"] * {"--width", "--init", "wsci"}.isdisjoint(words)
    encoders, once = ["--encoders", "runs/vicreg"], ["--repeats", "1", "--folds", "2"]
    if words[:2] == ["train", "projected-gan"]:
        return [*words, "--steps", "1", "--init", "runs/vicreg", "--score-images", "0"]
    if command == "train":
        return [*words, "--steps", "2", *narrow, *["--init", "runs/vicreg"] * ("wsci" in words)]
    if command == "compare":
        first = words[words.index("--methods") + 1] if "--methods" in words else "rotation"
        return [*words, "--minutes", "0.001", *narrow, *once, "--methods", first]
    if command == "sweep":
        return [*words, "--steps", "2", *narrow, *once]
    if command == "transfer":
        words = [STAND_IN if word in DOWNLOADS else word for word in words] + once
        return words + ["--steps", "2", "--learning-rates", "0.001"] * ("finetune" in words)
    if command == "fit":
        return [*words, "--minutes", "0.01", *encoders]
    if command == "suggest":
        return [*words, "--count", "8", *encoders * (words[1] == "--data")]
    if command == "check":
        return [*words, "--checks", "trains"]
    if command == "sample":
        return [*words, "--count", "6"]
    if command == "score":
        return [*words, "--count", "20", "--extractor", "runs/vicreg"]
    return words + encoders * ("--audit" in words)


def write_manifest(path, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))


def fill_in(manifest):
    rows = [(row["path"], CLASSES[int(row["path"][-7:-4]) % 3]) for row in read_csv(manifest)]
    write_manifest(manifest, [("path", "label"), *rows])


def write_study(root):
    write_tiffs(root / "slides", *bands(24, seed=0))
    rows = [(f"slides/{CLASSES[n % 3]}/{n:03d}.tif", n % 3, n // 3) for n in range(24)]
    for name, part in (("labels.csv", rows[:18]), ("test.csv", rows[18:])):
        write_manifest(root / name, [("path", "label", "patient"), *part])


def write_special_sets(root):
    write_folder(root / "images", stripes(36, seed=4)[0])
    rows = [(n % 6, f"{n:03d}.png") for n in range(36)]
    for name, part in (("train", rows[:24]), ("query", rows[24:30]), ("gallery", rows[30:])):
        write_manifest(root / f"{name}.csv", part)
    for name, source in (("scraped", "train"), ("checked", "val"), ("held-out", "val")):
        shutil.copytree(root / "labelled" / source, root / name)
    write_manifest(root / "attributes.csv", [CLASSES, *np.eye(4, 3)])
    for n, folder in enumerate(["clips", "actions/train", "actions/train", "actions/test"] * 2):
        write_video(root / folder / str(n // 4) / f"{n}.mp4", drifting(40, n, n // 4))
    for seed, split in enumerate(("train2017", "val2017")):
        annotations = write_scenes(root / split, 4, seed, side=96)
        shutil.copy(annotations, root / f"person_keypoints_{split}.json")
    write_poses(root / "estimated.json", annotations, deviation=2)


def write_downloads(root):
    """Write what the tutorials have their reader download, with its layout and its file names."""
    for n, (image, label) in enumerate(zip(*stripes(60, seed=6), strict=True)):
        name = f"{CLASSES[label]}/{CLASSES[label]}_{n:03d}.jpg"
        for folder in ("EuroSAT_RGB", f"CIFAR-10-images/{'train' if n < 48 else 'test'}"):
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(root / folder / name)


def write_scans_and_shards(root):
    from tests import scans  # It skips the test without the extras.

    images, labels = stripes(24, seed=5)
    scans.write_parquet(root / "set" / "data" / "train-00000-of-00001.parquet", images, labels)
    for n, image in enumerate(images):
        own = {"PatientID": str(n % 6), "SeriesInstanceUID": f"1.{n % 12}"}
        scans.save(scans.dicom(image[..., 0].astype("u2"), **own), root / f"scans/{n % 12}/IM{n}")
    rows = [(f"scans/{n}", CLASSES[n % 3]) for n in range(9)]
    write_manifest(root / "series.csv", [("path", "label"), *rows])


@pytest.fixture(scope="module")
def desk(data, tmp_path_factory):
    """The files that the pages speak of, and two runs that they take for granted."""
    root = tmp_path_factory.mktemp("desk")
    write_folder(root / "photos", stripes(20, seed=2)[0])
    shutil.copytree(data, root / "labelled")
    for seed, name in enumerate(("train", "new")):
        shapes.write_scenes(root / "cells" / name, 4, seed)
    write_study(root)
    write_special_sets(root)
    write_downloads(root)
    write_case("timm/vit", root / STAND_IN)
    for _, text in (block for page in PAGES for block in blocks(page)):
        if named := re.match(r"# (\w+\.(py|yaml))\n", text):
            (root / named[1]).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert [main(shortened(words)) for words in commands(FIRST_RUNS)] == [0, 0]
    return root


def runnable(page):
    has_commands = any(kind == "sh" and commands(text) for kind, text in blocks(page))
    is_tested_apart = page.name == "sweeps.md"  # in api/test_sweep.py
    return (has_commands and not is_tested_apart) or page.name == "python.md"


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in filter(runnable, PAGES)
    ],
)
def test_a_reader_can_follow_the_page(page, desk, tmp_path, monkeypatch):
    if re.search(r"\w\.onnx", page.read_text()):
        pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    if page.name in ("data.md", "volumes.md"):
        write_scans_and_shards(tmp_path / "desk")
    if page.name == "onnx-encoders.md":
        assert main(["export", "runs/vicreg", "--out", "encoder.onnx"]) == 0
    names = {}
    for kind, text in blocks(page):
        if kind == "python" and page.name in ("python.md", "export.md"):
            exec(re.sub(r"minutes=\d+", "steps=2", text), names)
        for words in command_lines(text) if kind == "sh" else []:
            if words[:1] == ["python"] and len(words) == 2:
                runpy.run_path(words[1])
        for words in commands(text) if kind == "sh" else []:
            assert main(shortened(words)) == 0, words
            if words[0] == "suggest":
                fill_in(Path(words[words.index("--out") + 1]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_flags_that_exist(page, capsys):
    for words in (one for kind, text in blocks(page) if kind == "sh" for one in commands(text)):
        method = [words[1] if words[1] in METHODS else "simclr"] * (words[0] in ("train", "sweep"))
        with pytest.raises(SystemExit):
            main([words[0], *method, "--help"])
        known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert {word.partition("/")[0] for word in words if word.startswith("--")} <= known


def test_the_tutorial_shows_the_example_that_passes_every_check():
    code = (ROOT / "examples" / "halves.py").read_text().split('"""\n\n', 1)[1]
    assert ("python", f"# halves.py\n{code}") in blocks(ROOT / "docs" / "tutorial-paper.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], file
