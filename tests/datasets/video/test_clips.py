import numpy as np
import pytest

from ssl_trainers.datasets.video.clips import ActionClips, TransformedClips

KINDS = ("speed", "periodic", "shuffle", "warp")


@pytest.mark.parametrize("frames", [4, 16])
def test_each_transformation_at_every_length(frames):
    rule, random = TransformedClips(frames, 4, KINDS), np.random.default_rng(0)
    for n in range(frames, 301):
        clips = [rule.draw(n, -1, random) for _ in range(8)]
        for (speed, periodic, shuffled, warped), kappa in clips:
            assert frames << kappa <= n
            assert set(np.diff(speed)) == {1 << kappa}
            assert set(np.diff(np.sort(shuffled))) == {1}
            assert np.diff(warped).min() > 0
            assert n < 4 * frames or np.diff(warped).max() <= 8
            steps, peak = np.diff(periodic), periodic.argmax()
            assert 0 < peak < frames - 1
            assert steps[:peak].min() > 0 >= steps[peak:].max()
            assert np.sum(np.abs(steps) != 1 << kappa) <= 1
            assert kappa == 0 or len(set(periodic)) == frames
        every = np.stack([clip.frames for clip in clips])
        assert 0 <= every.min() <= every.max() < n


@pytest.mark.parametrize(("n", "speeds"), [(31, 1), (32, 2), (127, 3), (128, 4), (9999, 4)])
def test_the_length_limits_the_speed(n, speeds):
    rule, random = TransformedClips(16, 4, KINDS[:1]), np.random.default_rng(0)
    counts = np.bincount([rule.draw(n, -1, random).label for _ in range(800)])
    assert counts == pytest.approx([800 / speeds] * speeds, rel=0.2)


def test_the_widest_warp_ends_on_the_last_frame():
    class Highest:
        def integers(self, low, high, size=(), endpoint=True):
            return np.full(size, high)

    assert TransformedClips(16, 4, ("warp",)).draw(128, -1, Highest()).frames.max() == 127


def test_action_clips():
    rule, random = ActionClips(16), np.random.default_rng(0)
    for n in range(16, 301):
        stride, tests = min(n // 16, 4), rule.tests(n, 7, random)
        starts = n - 16 * stride + 1
        assert [clip.frames[0] for clip in tests] == list(range(0, starts, max(starts // 32, 1)))
        assert len(tests) <= 63
        for frames, label in (rule.draw(n, 7, random), tests[-1]):
            assert (set(np.diff(frames)), label) == ({stride}, 7)
            assert 0 <= frames[0] < starts
