import numpy as np

from ssl_trainers.preprocess.clips import centre_clip_crop, jitter_frames, random_clip_crop
from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor

COUNT = 200
# Each pixel holds its own time, row and column.
PLACES = np.stack([np.moveaxis(np.indices((3, 20, 24), "f4"), 0, -1)] * COUNT)


def random():
    return Random(tensor(np.arange(COUNT, dtype=np.uint32)))


def test_a_crop_is_drawn_per_clip_and_shared_by_its_frames():
    mirrored = np.arange(COUNT) % 2 == 1
    crops = numpy(random_clip_crop(tensor(PLACES), random(), 16, 1.0, mirrored))
    tops, lefts = crops[..., 1:].min(axis=(1, 2, 3)).astype(int).T
    assert (set(tops), set(lefts)) == (set(range(5)), set(range(9)))
    for crop, top, left, mirror in zip(crops, tops, lefts, mirrored, strict=True):
        window = PLACES[0, :, top : top + 16, left : left + 16]
        np.testing.assert_array_equal(crop, window[:, :, ::-1] if mirror else window)


def test_a_rescaled_crop_stays_inside_the_frame():
    crops = numpy(random_clip_crop(tensor(PLACES), random(), 10, 0.5, np.zeros(COUNT, bool)))
    gaps = np.diff(crops[:, 0, :, 0, 1])
    np.testing.assert_allclose(gaps, gaps[:, :1].repeat(9, axis=1), atol=1e-4)
    assert 1 <= gaps.min() < 1.05 < 1.9 < gaps.max() <= 2.001
    centre = numpy(centre_clip_crop(tensor(PLACES[:2]), 16, 1.0))
    np.testing.assert_array_equal(centre, PLACES[:2, :, 2:18, 4:20])


def test_colours_vary_from_frame_to_frame():
    still = np.broadcast_to(np.float32([0.5, 0, -0.3]), (COUNT, 4, 2, 2, 3))
    colours = numpy(jitter_frames(tensor(still.copy()), random()))[:, :, 0, 0]
    assert np.ptp(colours[..., 0], axis=1).min() > 0
    assert 0.15 < np.mean(np.ptp(colours, axis=2) < 1e-6) < 0.25
