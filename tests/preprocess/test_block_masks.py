import numpy as np
import pytest

from ssl_trainers.preprocess.block_masks import multi_block_masks, random_blocks
from ssl_trainers.preprocess.random import Random
from tests.helpers import numpy, tensor

AREAS, ASPECTS = (0.15, 0.2), (0.75, 1.5)


def draws():
    return Random(tensor(np.arange(100, dtype=np.uint32)))


def test_blocks_are_rectangles_of_the_asked_shape_that_reach_every_patch():
    blocks = numpy(random_blocks(draws(), (32, 32), 4, AREAS, ASPECTS)).reshape(-1, 32, 32) > 0
    rows, columns = blocks.any(axis=2), blocks.any(axis=1)
    np.testing.assert_array_equal(blocks, rows[:, :, None] & columns[:, None])
    assert all(np.ptp(np.flatnonzero(line)) + 1 == line.sum() for line in (*rows, *columns))
    areas, aspects = blocks.mean(axis=(1, 2)), rows.sum(axis=1) / columns.sum(axis=1)
    assert (areas.min(), areas.max()) == pytest.approx(AREAS, rel=0.1)  # Sides are rounded.
    assert (aspects.min(), aspects.max()) == pytest.approx(ASPECTS, rel=0.1)
    assert rows.any(axis=0).all()
    assert columns.any(axis=0).all()


@pytest.mark.parametrize(
    ("grid", "visible"), [((8, 8), 16), ((14, 14), 49), ((3, 12), 9), ((8, 8), 48), ((1, 2), 1)]
)
def test_the_context_avoids_the_targets_and_no_seen_patch_is_counted(grid, visible):
    blocks = numpy(random_blocks(draws(), grid, 4, AREAS, ASPECTS)) > 0  # the same first draws
    masks = map(numpy, multi_block_masks(draws(), grid, 4, AREAS, visible))
    for own, context, targets, counted in zip(blocks, *masks, strict=True):
        free = set(np.flatnonzero(~own.any(axis=0)))
        assert len(set(context)) == visible
        assert len(set(context) & free) == min(visible, len(free))
        for block, places, counts in zip(own, targets, counted, strict=True):
            assert block[places].sum() == min(block.sum(), len(places))
            np.testing.assert_array_equal(counts, block[places] & ~np.isin(places, context))
