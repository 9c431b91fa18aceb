"""Train `posefix`, then refine corrupted poses of its training people and of others.

python benchmarks/pose_refinement.py [--coco FOLDER] [--minutes 3] [--set NAME=VALUE ...]
python benchmarks/pose_refinement.py --score ANNOTATIONS.json RESULTS.json

Without --coco, the images are rendered figures. --score checks our AP against pycocotools's own.
"""

import argparse
import io
import json
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from figures import write_scenes
from measuring import pace
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ssl_trainers import Batch, refine, train
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.datasets.poses import skeletons
from ssl_trainers.datasets.poses.coco import read_annotations, read_results
from ssl_trainers.datasets.poses.matching import usable_people
from ssl_trainers.metrics.poses import average_precision
from ssl_trainers.preprocess.pose_errors import with_synthetic_errors
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import quietly


def corrupted(run: Path, data: Path, root: Path | None) -> dict[str, np.ndarray]:
    """With the paper's errors, and with normal noise of 1.5 σ·√area or 0.1 √area on each axis."""
    source = StoredRun(run, Compute(), None)
    loaded, crops = source.load(), source.open_data(data, root)
    spoiled = Inference(loaded.engine, loaded.networks, source.trainer.refine_synthetic)(
        loaded.weights, crops
    )
    people = usable_people(read_annotations(data, 17))
    true = np.array([person.joints for person in people])
    sides = np.sqrt([person.area for person in people])[:, None, None]
    noise = np.random.default_rng(0).normal(size=true.shape) * sides * (1, 1, 0)
    return {
        "true": true,
        "synthesised": crops.crops.outside(spoiled["input"]),
        "normal": true + noise * 1.5 * np.array(skeletons.COCO.sigmas)[:, None],
        "jittered": true + noise * 0.1,
    }


def report(run: Path, split: str, data: Path, root: Path | None) -> None:
    people = usable_people(read_annotations(data, 17))
    scores = np.random.default_rng(0).uniform(0.5, 1, len(people))
    for name, poses in corrupted(run, data, root).items():
        entries = [
            {
                "image_id": person.image_id,
                "keypoints": (pose * pose[:, 2:]).ravel().tolist(),
                "score": score,
            }
            for person, pose, score in zip(people, poses, scores, strict=True)
        ]
        (given := run.with_name(f"{split}-{name}.json")).write_text(json.dumps(entries))
        out, picture = run.with_name(f"{given.stem}-refined.json"), given.with_suffix(".png")
        results = refine(run, data, given, out, image_root=root, montage=picture)
        before, after = results["before"]["AP"], results["after"]["AP"]
        print(f"{split}, {len(people)} {name} poses: AP {before:.3f} before, {after:.3f} after")


def synthesis_seconds(run: Path, data: Path, root: Path | None) -> float:
    """For one batch, with nothing else in the compiled function."""
    source = StoredRun(run, Compute(), None)
    loaded, people, size = source.load(), source.open_data(data, root), source.config.batch_size

    def spoil(batch: Batch) -> dict:
        known = [batch.annotations[name] for name in ("poses", "box_area", "overlap")]
        return {"pose": with_synthetic_errors(*known, batch.random, skeletons.COCO).pose}

    inference = Inference(loaded.engine, loaded.networks, spoil, size)
    ends = [time.perf_counter() for _ in inference.batches(loaded.weights, people)]
    return float(np.median(np.diff(ends)))


def check_scoring(annotations: Path, results: Path) -> None:
    ours = average_precision(
        read_annotations(annotations, 17), read_results(results, 17), skeletons.COCO
    )
    with redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        scoring = COCOeval(truth, truth.loadRes(str(results)), "keypoints")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    figures = [-1 if value is None else value for value in ours.values()]
    print(f"AP {ours['AP']:.4f}; largest difference: {np.abs(figures - scoring.stats).max()}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--coco", type=Path, help="holds annotations, train2017 and val2017")
parser.add_argument("--minutes", type=float, default=3)
parser.add_argument("--steps", type=int, help="in place of --minutes")
parser.add_argument("--set", nargs="+", default=[], help="further settings")
parser.add_argument("--score", nargs=2, type=Path)
parser.add_argument("--out", help="keep the run and the pictures here")
args = parser.parse_args()
if args.score:
    raise SystemExit(check_scoring(*args.score))

with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    if args.coco:
        roots = [args.coco / split for split in ("train2017", "val2017")]
        sets = [args.coco / "annotations" / f"person_keypoints_{root.name}.json" for root in roots]
    else:
        roots, sets = (
            [None, None],
            [write_scenes(out / "train", 1000, 0), write_scenes(out / "test", 200, 1)],
        )
    length = {"steps": args.steps} if args.steps else {"minutes": args.minutes}
    settings = length | dict(entry.split("=") for entry in args.set)
    steps = train("posefix", sets[0], out / "run", image_root=roots[0], **settings)["step"]
    step_seconds, waiting = pace(out / "run", 10)
    print(f"{steps} steps of {1000 * step_seconds:.0f} ms, {waiting:.1%} of it waiting for data")
    print(f"making errors takes {1000 * synthesis_seconds(out / 'run', sets[0], roots[0]):.0f} ms")
    if args.coco:
        report(out / "run", "train", sets[0], roots[0])
    report(out / "run", "test", sets[1], roots[1])
