import json
import shutil

import numpy as np
import pytest
from PIL import Image

from benchmarks.figures import write_scenes
from ssl_trainers import UserError, embed, evaluate, export, refine, resume, train
from ssl_trainers.api.refine import Refining
from ssl_trainers.cli.main import main
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.poses.coco import Pose, read_annotations, read_results
from ssl_trainers.datasets.poses.skeletons import COCO
from ssl_trainers.metrics.poses import average_precision, survivors
from ssl_trainers.preprocess.poses import mirrored
from ssl_trainers.preprocess.views import central_crop
from ssl_trainers.trainers.posefix.posefix import PoseFix, PoseFixConfig
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import ops
from tests.helpers import ROOT, pixels_of, state, write_poses

SMALL = {"model": "convnet4", "width": 0.25, "image_size": (48, 32), "batch_size": 8}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    return write_scenes(root / "train", 40, seed=0, side=96), write_scenes(
        root / "val", 12, seed=1, side=96
    )


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("posefix") / "run"
    train("posefix", scenes[0], out, val_data=scenes[1], steps=300, **SMALL | {"width": 0.5})
    return out


def test_it_learns_and_draws_three_rows_of_skeletons(run, scenes, tmp_path):
    figures = evaluate(run, scenes[1], tmp_path)
    assert figures["refined_oks"] > figures["input_oks"] + 0.05
    assert pixels_of(run / "images" / "imgs-poses-0000300.png").shape[:2] == (3 * 192, 8 * 128)
    with pytest.raises(UserError, match="no backbone"):
        embed(run, scenes[1], tmp_path / "features.h5")


def test_refine_raises_ap_and_writes_what_pycocotools_scores_alike(run, scenes, tmp_path, capsys):
    from pycocotools.coco import COCO as Truth
    from pycocotools.cocoeval import COCOeval

    poses, out = write_poses(tmp_path / "poses.json", scenes[1], 2.5), tmp_path / "out.json"
    given = json.loads(poses.read_text())
    strays = [
        given[0] | change
        for change in ({"image_id": 999}, {"category_id": 2}, {"score": 0}, {"score": 0.01})
    ]
    poses.write_text(json.dumps(given + strays))
    flags = "--data", scenes[1], "--poses", poses, "--out", out, "--montage", tmp_path / "m.png"
    assert main(["refine", str(run), *map(str, flags)]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("AP "))
    before, after = map(float, line.split()[1:])
    assert after > before + 0.1

    written = json.loads(out.read_text())
    assert [p["score"] for p in written] == [round(p["score"], 4) for p in given]
    assert set(written[0]["keypoints"][2::3]) == {1}
    assert pixels_of(tmp_path / "m.png").shape == (3 * 192, 8 * 128, 3)
    truth = Truth(scenes[1])
    truth.dataset["info"] = {}
    scoring = COCOeval(truth, truth.loadRes(str(out)), "keypoints")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert after == pytest.approx(scoring.stats[0], abs=5e-5)


def test_refine_leaves_true_poses_alone(run, scenes, tmp_path):
    poses = write_poses(tmp_path / "true.json", scenes[1])
    assert refine(run, scenes[1], poses, tmp_path / "out.json")["after"]["AP"] > 0.98


def test_true_poses_score_one_and_duplicates_go(scenes, tmp_path):
    truth = read_results(write_poses(tmp_path / "true.json", scenes[1]), 17)
    figures = average_precision(read_annotations(scenes[1], 17), truth, COCO)
    assert (figures["AP"], figures["AR"], figures["AP_large"]) == (1, 1, None)
    poses = [
        Pose(image, truth[0].joints + shift, truth[0].box, {"score": score})
        for image, shift, score in [(1, 0, 0.5), (1, 0.2, 0.9), (1, 9, 0.1), (2, 0, 0.1)]
    ]
    assert survivors(poses, np.full(4, 3000), COCO, 0.9) == [1, 2, 3]
    assert survivors(poses, np.full(4, 3000), COCO, 1) == [0, 1, 2, 3]


def test_the_flip_test_is_symmetric_and_towers_change_nothing(run, scenes):
    source = StoredRun(run, Compute(), None)
    loaded, people, trainer = source.load(), source.open_data(scenes[1], None), source.trainer

    def both_ways(batch):
        x, pose = central_crop(batch.images, (48, 32)), batch.annotations["poses"][:, 0]
        other = trainer.refined(ops.flip(x, 2), mirrored(pose, 32, COCO), flip_test=True)
        return {"own": trainer.refined(x, pose, flip_test=True), "other": mirrored(other, 32, COCO)}

    alone = Inference(loaded.engine, loaded.networks, both_ways, 8)(loaded.weights, people)
    np.testing.assert_allclose(alone["own"], alone["other"], atol=1e-3)

    shared = Inference(Refining(towers=2).start(), loaded.networks, both_ways, 2)
    untouched = people.annotations["poses"].copy()
    for count in range(1, 6):
        found = shared(loaded.weights, people.subset(np.arange(count)))["own"]
        np.testing.assert_allclose(found, alone["own"][:count], atol=1e-3)
    assert (people.annotations["poses"] == untouched).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "mobilenet"},
        *({"resnet_variant": v} for v in ("torchvision", "slim", "small", "posefix")),
    ],
)
def test_every_backbone_gives_maps_of_a_quarter_of_the_side(settings):
    trainer = PoseFix(PoseFixConfig(width=0.0625, **settings), DataInfo(1, 96, 64, 3))
    networks = Networks(trainer)
    with networks.bound_to(networks.initial_weights(0)):
        located, _ = trainer.locate(ops.zeros((1, 96, 64, 3)), ops.ones((1, 17, 3)))
    assert tuple(located.log_q.shape) == (1, 17, 24, 16)


def test_refine_refuses_what_would_lose_work(run, scenes, pretrained, tmp_path):
    poses, out = write_poses(tmp_path / "poses.json", scenes[1]), tmp_path / "out.json"
    with pytest.raises(UserError, match="would be overwritten"):
        refine(run, scenes[1], poses, poses)
    with pytest.raises(UserError, match="Name a run of posefix"):
        refine(pretrained, scenes[1], poses, out)
    with pytest.raises(UserError, match="step"):
        refine(run, scenes[1], poses, out, checkpoint=7)
    images = shutil.copytree(scenes[1].parent, tmp_path / "images")
    (images / "3.png").write_bytes(b"broken")
    with pytest.raises(UserError, match=r"cannot be read: 3\.png"):
        refine(run, scenes[1], poses, out, image_root=images)
    assert not out.exists()


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.slow
def test_own_skeleton_on_the_papers_head_from_an_images_backbone(scenes, pretrained, tmp_path):
    joints = ["l: {kind: arm, sigma: 0.07, mirror: r}", "r: {kind: arm, sigma: 0.07, mirror: l}"]
    (skeleton := tmp_path / "arms.yaml").write_text(
        "\n".join([*joints, "x: {kind: ignored, sigma: 1}"])
    )
    settings = SMALL | {"skeleton": skeleton, "init": pretrained, "image_root": scenes[0].parent}
    settings |= {"steps": 1, "skips": False, "prior": False}
    settings |= {"gate": False, "errors": "paper", "crop_around": "box"}
    with pytest.raises(UserError, match="51 keypoint values, where the skeleton's 3 joints have 9"):
        train("posefix", scenes[0], tmp_path / "run", **settings)

    content = json.loads(scenes[0].read_text())
    people = [
        person | {"keypoints": person["keypoints"][21:30]} for person in content["annotations"]
    ]
    (data := tmp_path / "arms.json").write_text(json.dumps(content | {"annotations": people}))
    (poses := tmp_path / "poses.json").write_text(json.dumps(people[:3]))
    train("posefix", data, tmp_path / "run", estimates=poses, **settings)
    kernel, start = "backbone/conv1/conv/kernel", state(tmp_path / "run", 0)
    assert (start[kernel][:, :, :3] == state(pretrained)[kernel]).all()
    assert start[kernel][:, :, 3:].all()

    skeleton.unlink()
    assert resume(tmp_path / "run")["step"] == 1
    data.write_text(json.dumps({"images": content["images"]}))
    results = refine(
        tmp_path / "run", data, poses, tmp_path / "out.json", image_root=scenes[0].parent
    )
    assert "after" not in results
    assert (
        json.loads((tmp_path / "out.json").read_text())[0]["keypoints"][6:8]
        == people[0]["keypoints"][6:8]
    )


def test_the_exported_refiner_agrees_with_refine_by_the_manuals_function(
    run, scenes, tmp_path, monkeypatch
):
    pytest.importorskip("tf2onnx", reason="needs the onnx extra")
    poses = write_poses(tmp_path / "poses.json", scenes[1], deviation=4)
    refine(run, scenes[1], poses, tmp_path / "refined.json", suppress_above=1)
    export(run, tmp_path / "posefix.onnx")
    monkeypatch.chdir(tmp_path)
    program = (ROOT / "docs/poses.md").read_text().partition("```python")[2].partition("```")[0]
    exec(program, names := {})
    files = {one["id"]: one["file_name"] for one in json.loads(scenes[1].read_text())["images"]}
    wanted = json.loads((tmp_path / "refined.json").read_text())
    errors, moves = [], []
    for given in json.loads(poses.read_text())[:12]:
        picture = Image.open(scenes[1].parent / files[given["image_id"]]).convert("RGB")
        found = names["refined"](picture, pose := np.reshape(given["keypoints"], (-1, 3)))
        theirs = np.reshape(
            [one["keypoints"] for one in wanted if one["image_id"] == given["image_id"]],
            (-1, 17, 3),
        )
        errors.append(np.abs(theirs[..., :2] - found).mean(axis=(1, 2)).min())
        moves.append(np.abs(found - pose[:, :2]).mean())
    assert max(errors) < 0.1 * np.mean(moves)
