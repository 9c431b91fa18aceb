"""15 minutes of gan, then its samples and their scores.

    python experiments/gan_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect varied, object-like shapes in OUT/grid.png, and about the KID that
docs/benchmarks.md lists. The rows of OUT/nearest.png should show no copies.
"""

import sys

from ssl_trainers import sample, score, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

run = f"{out}/run"
train("gan", train_data, run, minutes=15)
sample(run, f"{out}/samples", grid=f"{out}/grid.png", nearest=f"{out}/nearest.png")
results = score(test_data, run, f"{out}/scores", extractor="light", count=5000)
print("KID {kid:.3f}, FID {fid:.1f}, by {extractor}".format(**results))
