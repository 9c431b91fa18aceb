import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from ssl_trainers import UserError
from ssl_trainers.datasets.poses.coco import Pose, read_annotations, read_results
from ssl_trainers.datasets.poses.matching import iou, match, usable_people
from ssl_trainers.datasets.poses.people import Crops, PersonCropper
from ssl_trainers.datasets.poses.skeletons import COCO, Skeleton, skeleton_text

DOT = Skeleton.parse("dot: {kind: nose, sigma: 1e-1}")


def pose(image, *box):
    return Pose(image, np.ones((1, 3)), np.array(box, float), {})


def annotations(folder, *people, size=(90, 120), name="a.png"):
    images = [{"id": 1, "file_name": name, "height": size[0], "width": size[1]}]
    entries = [
        {"image_id": 1, "keypoints": [50, 40, 2], "bbox": [40, 20, 21, 41]} | own for own in people
    ]
    (path := folder / "k.json").write_text(json.dumps({"images": images, "annotations": entries}))
    return read_annotations(path, 1)


def picture_with_dot(x, y, radius=3, size=(90, 120)):
    rows, columns = np.indices(size)
    blob = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * radius**2))
    return Image.fromarray(np.rint(255 * blob).astype(np.uint8))


def centre_of_mass(patch):
    mass = patch[..., 0] / patch[..., 0].sum()
    return (np.indices(mass.shape) * mass).sum(axis=(1, 2))[::-1]


def test_half_overlapping_boxes_are_neighbours():
    a, b, far, elsewhere = (
        pose(1, 0, 0, 10, 10),
        pose(1, 5, 0, 10, 10),
        pose(1, 14, 0, 10, 10),
        pose(2, 0, 0, 10, 10),
    )
    assert iou(a.box, b.box) == pytest.approx(1 / 3)
    neighbours = [found.neighbours for found in match([a, b, far, elsewhere], [])]
    assert [[id(other) for other in own] for own in neighbours] == [[id(b)], [id(a)], [], []]


@pytest.mark.parametrize("seed", range(3))
def test_matching_survives_shuffling_missing_images_and_unequal_counts(seed):
    people = [pose(1, 0, 0, 9, 9), pose(1, 2, 0, 9, 9), pose(2, 0, 0, 9, 9), pose(3, 0, 0, 9, 9)]
    shared = pose(1, 1, 0, 9, 9)
    estimates = [
        shared,
        pose(1, 8, 8, 9, 9),
        pose(1, 7, 7, 2, 2),
        pose(2, 50, 0, 9, 9),
        pose(9, 0, 0, 9, 9),
    ]
    shuffled = [estimates[n] for n in np.random.default_rng(seed).permutation(5)]
    found = [own.estimate for own in match(people, shuffled)]
    assert found[0] is shared
    assert found[1] is shared
    assert found[2:] == [None, None]


def test_unusable_people_are_dropped_and_boxes_clipped(tmp_path):
    faults = [{"iscrowd": 1}, {"keypoints": [0, 0, 0]}, {"area": 0}, {"bbox": [130, 5, 9, 9]}]
    (kept,) = usable_people(annotations(tmp_path, *faults, {"bbox": [-5, 60, 31, 99]}))
    assert kept.box.tolist() == [0, 60, 30, 29]


def test_cropping_then_mapping_back_is_the_identity():
    random = np.random.default_rng(0)
    boxes, poses = random.uniform(5, 300, (6, 4)), random.uniform(0, 500, (6, 17, 3))
    crops = Crops.around(boxes, (96, 64))
    np.testing.assert_allclose(crops.outside(crops.inside(poses)), poses, atol=1e-3)
    np.testing.assert_allclose(
        crops.corners + crops.scales[:, None] * (32, 48), boxes[:, :2] + boxes[:, 2:] / 2
    )
    assert np.max(boxes[:, 2:] / (crops.scales[:, None] * (64, 96)), axis=1) == pytest.approx(0.8)


@pytest.mark.parametrize("size", [(24, 16), (48, 32), (96, 64)])
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_joint_lies_on_its_pixels_in_the_patch(tmp_path, size, cache_gb):
    picture_with_dot(47.3, 33.6).save(tmp_path / "a.png")
    known = annotations(tmp_path, {"keypoints": [47.3, 33.6, 1]})
    people = PersonCropper(known, DOT, size, None, cache_gb).annotated_people()
    margins = (np.array(people.size) - size)[::-1] / 2
    seen = centre_of_mass(people.take(np.array([0]))[0]) - margins
    np.testing.assert_allclose(seen, people.annotations["poses"][0, 0, 0, :2], atol=0.06)
    assert (people.info().height, people.info().width) == size


@pytest.mark.parametrize("marked_upright", [True, False])
def test_a_turned_photograph_is_read_as_it_was_annotated(tmp_path, marked_upright):
    picture, exif = picture_with_dot(47, 33), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (picture.rotate(90, expand=True) if marked_upright else picture).save(
        tmp_path / "a.png", exif=exif
    )
    cutter = PersonCropper(annotations(tmp_path), DOT, (48, 32), None, 0)
    people = cutter.estimated_people([Pose(1, np.array([[47.0, 33, 1]]), np.zeros(4), {})])
    np.testing.assert_allclose(centre_of_mass(people.take(np.array([0]))[0]), (16, 24), atol=0.1)
    assert people.crops.scales[0] == pytest.approx(20 * 1.2 * 1.25 / 32)


def test_a_changed_pose_is_other_data(tmp_path):
    picture_with_dot(47, 33).save(tmp_path / "a.png")
    sets = (annotations(tmp_path, {"keypoints": [x, 40, 2]}) for x in (50, 51, 50))
    first, moved, again = (
        PersonCropper(own, DOT, (24, 16), None, 1).annotated_people().info() for own in sets
    )
    assert first == again != moved


def test_missing_and_resized_images_are_named(tmp_path):
    cutter = PersonCropper(annotations(tmp_path, {}, {}), DOT, (24, 16), None, 1)
    with pytest.raises(UserError, match=r"1 of the 1 files.*a\.png.*--image-root"):
        cutter.annotated_people()
    Image.new("RGB", (60, 45)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"a\.png .60x45 pixels, but annotated as 120x90"):
        cutter.annotated_people()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"image_id": 1,', "not valid JSON"),
        ('{"images": []}', "not a list"),
        ('[{"keypoints": [1, 2, 3]}]', "'image_id' is missing"),
        ('[{"image_id": 7, "keypoints": [1, 2, 3, 4, 5, 6]}]', "image 7 6 keypoint values"),
        ('[{"image_id": 7, "keypoints": [1, null, 3]}]', "empty keypoint"),
        ('[{"image_id": 7, "keypoints": [1, 2, 3], "score": NaN}]', "score"),
    ],
)
def test_faulty_results_are_named(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UserError, match=f"r.json.*{cause}"):
        read_results(tmp_path / "r.json", 1)


def test_an_estimate_keeps_fractions_and_joints_without_confidence(tmp_path):
    entry = {"image_id": 1, "keypoints": [3, 4, 0, 0, 0, 0, 5.5, 9, 0.2]}
    (tmp_path / "r.json").write_text(json.dumps([entry]), "utf-8-sig")
    (found,) = read_results(tmp_path / "r.json", 3)
    assert found.joints.tolist() == [[3, 4, 1], [0, 0, 0], [5.5, 9, 1]]
    assert found.box.tolist() == [3, 4, 2.5, 5]


def test_presets():
    from pycocotools.cocoeval import Params

    assert COCO.sigmas == pytest.approx(Params("keypoints").kpt_oks_sigmas)
    assert COCO.mirrored == (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)
    posetrack = Skeleton.parse(skeleton_text("PoseTrack"))
    assert posetrack.mirrored[:3] == (0, 1, 2)
    assert np.flatnonzero(~posetrack.used).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a\n- b", "no skeleton"),
        ("a: {sigma: 1}", "needs a kind"),
        ("a: {kind: arm, sigma: 0}", "sigma above 0"),
        ("a: {kind: arm, sigma: 1, parent: b}", "parent b, which is no joint"),
        ("a: {kind: arm, sigma: 1, mirror: b}\nb: {kind: arm, sigma: 1}", "mirror of its own"),
        ("a: {kind: arm, sigma: 1, miror: a}", "miror"),
    ],
)
def test_faulty_skeletons_are_named(text, cause):
    with pytest.raises(UserError, match=cause):
        Skeleton.parse(text)
