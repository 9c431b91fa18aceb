import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from benchmarks.figures import write_identities
from ssl_trainers import UserError
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.labels.annotations import keypoints_for, masks_for
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.identities import PKSampler, hard_pools

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.permutation(np.repeat(np.arange(11), [1, 2, 3, 4, 5, 6, 7, 8, 9, 3, 3]))
VECTORS = RANDOM.normal(size=(len(LABELS), 3))


@pytest.mark.parametrize("pools", [None, hard_pools(VECTORS, LABELS, 4)])
def test_a_batch_has_p_identities_with_k_adjacent_images(pools):
    sampler = PKSampler(LABELS, 5, 4, seed=1, pools=pools)
    for draw in range(60):
        positions = sampler(draw).reshape(5, 4)
        identities = LABELS[positions]
        assert (identities == identities[:, :1]).all()
        assert len(set(identities[:, 0])) == 5
        for group, identity in zip(positions, identities[:, 0], strict=True):
            most = -(-4 // np.sum(identity == LABELS))
            assert np.unique(group, return_counts=True)[1].max() <= most
        if pools is not None:
            assert set(identities[1:3, 0]) <= set(pools[identities[0, 0]])
    np.testing.assert_array_equal(sampler(17), PKSampler(LABELS, 5, 4, 1, pools)(17))


def test_a_pass_repeats_no_identity_and_too_few_are_tiled():
    sampler = PKSampler(LABELS, 5, 2, seed=0)
    passes = [LABELS[np.append(sampler(2 * n), sampler(2 * n + 1))][::2] for n in range(8)]
    assert all(len(set(one)) == 10 for one in passes)
    assert len({tuple(one) for one in passes}) == 8
    tiled = LABELS[PKSampler(LABELS, 24, 2, seed=0)(3)][::2]
    assert sorted(np.bincount(tiled)) == [2] * 9 + [3] * 2


def test_a_pool_is_the_first_others_met_from_the_first_image():
    for identity, pool in enumerate(hard_pools(VECTORS, LABELS, 5)):
        met = LABELS[np.argsort(cdist(VECTORS, VECTORS)[np.argmax(identity == LABELS)])]
        assert list(pool) == [other for other in dict.fromkeys(met) if other != identity][:4]


@pytest.fixture
def people(tmp_path):
    write_identities(tmp_path, people=2, views=2, size=(64, 32))
    return tmp_path


@pytest.mark.parametrize("suffix", ["zip", "gztar"])
def test_a_manifest_may_point_into_an_archive(people, suffix):
    archive = shutil.make_archive(people / "all", suffix, people, "images")
    (manifest := people / "list.csv").write_text("b,1/1.png\na,./0/0.png\n")
    packed, plain = (open_images(manifest, image_root=f"{at}/images") for at in (archive, people))
    np.testing.assert_array_equal(packed.take(np.arange(2)), plain.take(np.arange(2)))
    assert packed.labels.tolist() == [1, 0]
    with pytest.raises(UserError, match=r"2 of the 2 files .* 1/1\.png"):
        open_images(manifest, image_root=archive)


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_stretching_keeps_the_whole_image(people, cache_gb):
    cropped = open_images(people / "images", (16, 16), cache_gb=cache_gb).take(np.array(0))
    images = open_images(
        people / "images", (16, 16), reading=ReadOptions(stretch=True), cache_gb=cache_gb
    )
    whole = Image.open(people / "images/0/0.png").resize((16, 16), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(images.take(np.array(0)), whole)
    assert (cropped != whole).any()


def test_keypoints_lie_on_the_masks_whatever_their_format(people):
    Image.open(people / "masks/0/1.png").convert("RGB").save(people / "masks/0/1.JPG")
    (people / "masks/0/1.png").unlink()
    images = open_images(people / "images", (128, 128), reading=ReadOptions(stretch=True))
    keypoints = keypoints_for(images, people / "keypoints.json")[:, [0, 5, 6, 11, 12, 13, 14]]
    masks = masks_for(images, str(people / "masks"), 1).take(np.arange(4))
    for mask, joints in zip(masks, keypoints, strict=True):
        rows, columns = (128 * joints[:, :2]).astype(int).T
        assert mask[rows, columns].min() > 100 > mask.mean()


def test_faulty_annotations_are_named(people, messages):
    images, path = open_images(people / "images"), people / "keypoints.json"
    content = json.loads(path.read_text())

    def keypoints_with(**changes):
        path.write_text(json.dumps(content | changes))
        return keypoints_for(images, path)

    assert not keypoints_with(annotations=content["annotations"][1:])[0].any()
    assert "1 images have no keypoints to learn from: 0/0.png" in messages.text
    with pytest.raises(UserError, match=r"0/0\.png 6 keypoint values"):
        keypoints_with(annotations=[{"image_id": 0, "keypoints": [1] * 6}])
    with pytest.raises(UserError, match="for no image"):
        keypoints_with(annotations=[])
    with pytest.raises(UserError, match="image 0, which its 'images' lack"):
        keypoints_with(images=[])
    with pytest.raises(UserError, match="COCO's format"):
        keypoints_with(images=[{"id": 0}])
    (people / "masks/1/0.png").unlink()  # 0/0.png has the same file name, and must not stand in
    with pytest.raises(UserError, match=r"1 images have no mask .* 1/0\.png"):
        masks_for(images, str(people / "masks"), 1)
