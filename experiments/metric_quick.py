"""5 minutes of metric at 32 px, then a ranking of identities that it has not seen.

    python experiments/metric_quick.py TRAIN.csv QUERY.csv GALLERY.csv IMAGE_ROOT OUT

On Omniglot, expect the rank-1 and mAP that docs/benchmarks.md lists.
"""

import sys

from ssl_trainers import embed, rank, train

if len(sys.argv) != 6:
    sys.exit(__doc__)
train_data, query, gallery, root, out = sys.argv[1:]

train("metric", train_data, f"{out}/run", image_root=root, image_size=32, minutes=5)
files = [f"{out}/{name}.h5" for name in ("query", "gallery")]
for data, file in zip((query, gallery), files, strict=True):
    embed(f"{out}/run", data, file, image_root=root)
results = rank(*files, f"{out}/ranking")
print(f"mAP {results['mAP']:.3f}, rank-1 {results['CMC'][0]:.3f}")
