"""5 minutes of posefix at 96x64, then the refinement of an estimator's poses.

    python experiments/posefix_quick.py TRAIN.json TRAIN_IMAGES VAL.json VAL_IMAGES POSES.json OUT

docs/benchmarks.md has figures. So short a run will not improve on a good estimator.
"""

import sys

from ssl_trainers import refine, train

if len(sys.argv) != 7:
    sys.exit(__doc__)
train_data, train_images, val_data, val_images, poses, out = sys.argv[1:]

train("posefix", train_data, f"{out}/run", image_root=train_images, minutes=5)
results = refine(f"{out}/run", val_data, poses, f"{out}/result.json", image_root=val_images)
print(f"AP {results['before']['AP']:.3f} before, {results['after']['AP']:.3f} after")
