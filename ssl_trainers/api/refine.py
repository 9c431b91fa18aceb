"""`refine` corrects another estimator's poses with a run of posefix."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ssl_trainers.core.config.keywords import RefineKeywords
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.montage import image_montage, to_bytes
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.state.earlier_outputs import signature
from ssl_trainers.core.state.output_guard import require_distinct, results_file, results_picture
from ssl_trainers.datasets.poses.coco import (
    PERSON,
    Annotations,
    Pose,
    read_annotations,
    read_results,
)
from ssl_trainers.datasets.poses.matching import by_image, closest, usable_people
from ssl_trainers.datasets.poses.people import Crops, PersonCropper, PersonSet
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.engines.base import Hardware
from ssl_trainers.evaluators.poses import SHOWN, skeleton_montage
from ssl_trainers.evaluators.protocols import RefinesPoses
from ssl_trainers.metrics.poses import average_precision, survivors
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike, write_png, write_text


class Refining(Compute):
    flip_test: bool = setting(True, "average with the result for the mirrored crop")
    suppress_above: float = setting(
        0.9,
        "the OKS with a better-scoring pose at which one is dropped; 1 keeps all",
        above=0,
        at_most=1,
    )
    batch_size: int = setting(32, "poses at a time on each tower", at_least=1)
    towers: int | None = setting(
        None, "devices that share the poses; by default all GPUs", at_least=1
    )

    def hardware(self) -> Hardware:
        return Hardware(self.gpus, self.towers, shares_inference=True)


def refine(
    run: PathLike,
    data: PathLike,
    poses: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    image_root: PathLike | None = None,
    montage: PathLike | None = None,
    **settings: Unpack[RefineKeywords],
) -> dict[str, Any]:
    """Correct the COCO results `poses`, for the images that `data` lists, and write them to `out`.

    Returns the counts and, if `data` has annotations, COCO's figures `before` and `after`.
    """
    options = Refining.parse(settings)
    source = StoredRun(run, options, checkpoint)
    if not isinstance(trainer := source.trainer, RefinesPoses):
        raise UserError(f"{run} is a run of {source.record.method}. Name a run of posefix.")
    inputs = [run, data, poses, checkpoint, image_root]
    results_file(out, "refine", inputs)
    skeleton, size = trainer.skeleton, (trainer.data.height, trainer.data.width)
    if montage is not None:
        require_distinct([out, montage])
        results_picture(montage, "refine", inputs, _montage_sizes(size, skeleton))
    annotations = read_annotations(Path(data), len(skeleton))
    estimates = _read_estimates(Path(poses), annotations, skeleton)
    given = [pose for pose in estimates if pose.score > 0]
    people = PersonCropper(
        annotations, skeleton, size, image_root, options.cache_gb
    ).estimated_people(given)
    if people.skipped:
        raise UserError(
            f"These images cannot be read: {first_few(list(people.skipped))}. Repair them."
        )

    def predict(batch: Batch) -> dict[str, Tensor]:
        return {"pose": trainer.refined(batch.images, batch.annotations["pose"], options.flip_test)}

    loaded = source.load()
    inference = Inference(loaded.engine, loaded.networks, predict, options.batch_size)
    found = people.crops.outside(inference(loaded.weights, people)["pose"])
    refined = [_result(pose, joints, skeleton) for pose, joints in zip(given, found, strict=True)]
    areas = math.prod(size) * people.crops.scales**2
    kept = [refined[row] for row in survivors(refined, areas, skeleton, options.suppress_above)]
    write_text(Path(out), json.dumps([pose.entry for pose in kept]) + "\n")
    if montage is not None:
        _write_montage(Path(montage), people, given, refined, annotations, skeleton)

    results: dict[str, Any] = {
        "poses": len(given),
        "written": len(kept),
        "checkpoint_step": loaded.step,
    }
    if any(person.joints[:, 2].any() for person in annotations.people):
        results["before"] = average_precision(annotations, estimates, skeleton)
        results["after"] = average_precision(annotations, kept, skeleton)
    return results


def _read_estimates(path: Path, annotations: Annotations, skeleton: Skeleton) -> list[Pose]:
    listed = read_results(path, len(skeleton))
    estimates = [
        pose
        for pose in listed
        if pose.image_id in annotations.pictures and pose.entry.get("category_id", PERSON) == PERSON
    ]
    rule = f"an image_id of {annotations.path}, a category_id of {PERSON} and a score above 0"
    if not (usable := sum(pose.score > 0 for pose in estimates)):
        raise UserError(f"No pose in {path} has {rule}. Check that the files belong together.")
    if usable < len(listed):
        log.warning(
            f"Leaving out {len(listed) - usable:,} of {len(listed):,} poses. Each needs {rule}."
        )
    return estimates


def _result(given: Pose, joints: np.ndarray, skeleton: Skeleton) -> Pose:
    """Return the refined pose as a COCO result. Ignored joints stay where they were."""
    points = np.where(skeleton.used[:, None], joints, given.joints)[:, :2].round(3)
    entry = {
        "image_id": given.image_id,
        "category_id": PERSON,
        "keypoints": [value for point in points.tolist() for value in (*point, 1)],
        "score": round(given.score, 4),
    }
    return given._replace(joints=np.c_[points, np.ones(len(points))], entry=entry)


def _write_montage(
    path: Path,
    people: PersonSet,
    given: Sequence[Pose],
    refined: Sequence[Pose],
    annotations: Annotations,
    skeleton: Skeleton,
) -> None:
    """Draw an even spread of the poses, before and after."""
    rows = evenly_spaced(len(given), SHOWN)
    crops = Crops(*(values[rows] for values in people.crops))
    shown = {"input": [given[r].joints for r in rows], "refined": [refined[r].joints for r in rows]}
    if truth := by_image(usable_people(annotations)):
        nearest = (closest(given[row], truth[given[row].image_id]) for row in rows)
        shown["true"] = [p.joints if p else np.zeros((len(skeleton), 3)) for p in nearest]
    poses = {name: crops.inside(np.array(joints)) for name, joints in shown.items()}
    cells, *grid = skeleton_montage(people.take(rows), poses, skeleton)
    write_png(path, image_montage(to_bytes(cells), *grid), **signature("refine"))


def _montage_sizes(crop: tuple[int, int], skeleton: Skeleton) -> list[tuple[int, int]]:
    """A montage has two rows, or three with the true poses."""
    blank = np.zeros((1, *crop, 3), np.uint8), {"": np.zeros((1, len(skeleton), 3))}
    cell, *_ = skeleton_montage(*blank, skeleton)
    _, height, width, _ = cell.shape
    return [(rows * height, (n + 1) * width) for rows in (2, 3) for n in range(SHOWN)]
