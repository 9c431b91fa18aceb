"""15 minutes of projected-gan, then its samples and their scores.

    python experiments/projected_gan_quick.py TRAIN_DATA TEST_DATA OUT

On a few hundred photographs of flowers, expect recognisable blossoms in OUT/grid.png.
docs/benchmarks.md lists the scores. The rows of OUT/nearest.png should show no copies.
"""

import sys

from ssl_trainers import sample, score, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

run = f"{out}/run"
train("projected-gan", train_data, run, minutes=15)
sample(run, f"{out}/samples", grid=f"{out}/grid.png", nearest=f"{out}/nearest.png")
results = score(test_data, run, f"{out}/scores", extractor="dinov2", count=1000)
print("Fréchet distance {fid:.0f}, recall {recall:.2f}, by {extractor}".format(**results))
