"""The manual's commands and programs, run as written but for their length and width."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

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
    weights_or_skip,
    write_folder,
    write_poses,
    write_tiffs,
)
from tests.tasks import shapes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = (
    "comparing.md",
    "curating.md",
    "distilling.md",
    "few-labels.md",
    "onnx-encoders.md",
    "pytorch.md",
    "scientific-images.md",
    "tasks.md",
    "transfer.md",
    "volumes.md",
    "writing-a-method.md",
    "wrong-labels.md",
)
NEEDED_WEIGHTS = {
    "README.md": ["timm/resnet18.a1_in1k"],
    "curating.md": ["timm/resnet18.a1_in1k"],
    "distilling.md": ["timm/resnet18.a1_in1k"],
    "few-labels.md": ["timm/resnet18.a1_in1k"],
    "generation.md": ["timm/resnet18.a1_in1k"],
    "scientific-images.md": ["timm/resnet18.a1_in1k"],
    "tasks.md": ["timm/resnet18.a1_in1k"],
    "transfer.md": ["timm/resnet18.a1_in1k", "facebook/dinov2-small"],
    "volumes.md": ["timm/resnet18.a1_in1k"],
    "wrong-labels.md": ["timm/resnet18.a1_in1k"],
}
FIRST_RUNS = """
ssl-trainers train vicreg --data photos --out runs/vicreg
ssl-trainers train supervised --data labelled/train --out runs/classifier
"""


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["ssl-trainers"] and "--help" not in words]


def shortened(words):
    if "--minutes" in words:
        del words[(place := words.index("--minutes")) : place + 2]
    narrow = ["--width", "0.125"] * {"--width", "--init", "wsci"}.isdisjoint(words)
    if words[0] == "train":
        return [*words, "--steps", "2", *narrow]
    if words[0] == "compare":
        methods = ["--methods", "rotation"] * ("--methods" not in words)
        return [*words, "--minutes", "0.001", *narrow, *methods]
    if words[0] == "fit":
        return [*words, "--minutes", "0.01", "--encoders", "timm/resnet18.a1_in1k"]
    if words[0] == "suggest" and "--count" in words:
        words[words.index("--count") + 1] = "8"
    if "--audit" in words or words[:2] == ["suggest", "--data"]:
        return [*words, "--encoders", "timm/resnet18.a1_in1k"]
    if words[0] == "score":
        return [*words, "--count", "20"]
    return words + ["--steps", "2", "--learning-rates", "0.001"] * ("finetune" in words)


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
    """The files that the pages speak of, and the runs that the README leaves."""
    root = tmp_path_factory.mktemp("desk")
    write_folder(root / "photos", stripes(20, seed=2)[0])
    shutil.copytree(data, root / "labelled")
    for seed, name in enumerate(("train", "new")):
        shapes.write_scenes(root / "cells" / name, 4, seed)
    write_study(root)
    write_special_sets(root)
    for _, text in (block for page in PAGES for block in blocks(page)):
        if named := re.match(r"# (\w+\.(py|yaml))\n", text):
            (root / named[1]).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert [main(shortened(words)) for words in commands(FIRST_RUNS)] == [0, 0]
    return root


def runnable(page):
    has_commands = any(kind == "sh" and commands(text) for kind, text in blocks(page))
    return has_commands or page.name == "python.md"


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in filter(runnable, PAGES)
    ],
)
def test_a_reader_can_follow_the_page(page, desk, tmp_path, monkeypatch):
    for name in NEEDED_WEIGHTS.get(page.name, []):
        weights_or_skip(name)
    if ".onnx" in page.read_text() and page.name != "README.md":
        pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    if page.name in ("data.md", "volumes.md"):
        write_scans_and_shards(tmp_path / "desk")
    if page.name == "README.md":
        shutil.rmtree("runs")
    names = {}
    for kind, text in blocks(page):
        if kind == "python" and page.name in ("python.md", "export.md"):
            exec(re.sub(r"minutes=\d+", "steps=2", text), names)
        for words in commands(text) if kind == "sh" else []:
            assert main(shortened(words)) == 0, words
            if words[0] == "suggest":
                fill_in(Path(words[words.index("--out") + 1]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_flags_that_exist(page, capsys):
    for words in (one for kind, text in blocks(page) if kind == "sh" for one in commands(text)):
        method = [words[1] if words[1] in METHODS else "simclr"] * (words[0] == "train")
        with pytest.raises(SystemExit):
            main([words[0], *method, "--help"])
        known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert {word.partition("/")[0] for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], file
