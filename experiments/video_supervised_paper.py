"""The paper's baseline on UCF101: C3D from scratch, on each of the three splits.

    python experiments/video_supervised_paper.py VIDEOS SPLITS OUT

VIDEOS holds a folder per class, and SPLITS the lists trainlist01.txt and so on. It needs a GPU,
and has not been run to its end: there is no figure to expect yet.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
videos, splits, out = sys.argv[1:]

shared = {
    "model": "c3d",
    "image_size": (128, 171),
    "crop": 0.875,
    "warmup": 0,
    "image_root": videos,
}
tuning = {"epochs": 75, "batch_size": 24, "learning_rate": 5e-5}

accuracies = []
for split in (1, 2, 3):
    run = f"{out}/split{split}"
    train("video-supervised", f"{splits}/trainlist0{split}.txt", run, **tuning, **shared)
    test = f"{splits}/testlist0{split}.txt"
    accuracies.append(evaluate(run, test, f"{run}-scores", image_root=videos)["accuracy"])
    print(f"split {split}: {accuracies[-1]:.3f}")
print(f"mean: {sum(accuracies) / 3:.3f}")
