"""The paper's C3D recipe on UCF101: pretraining, then fine-tuning on each of the three splits.

    python experiments/video_speed_paper.py VIDEOS SPLITS OUT

VIDEOS holds a folder per class, and SPLITS the lists trainlist01.txt and so on. Pretraining sees
the training videos of split 1, without labels; some are test videos of splits 2 and 3, so say so
when you report those. It needs a GPU, and has not been run to its end: there is no figure yet.
For R(2+1)D, use model="r2plus1d18".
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
pretraining = {"epochs": 100, "batch_size": 6, "learning_rate": 3e-4}
tuning = {"epochs": 75, "batch_size": 24, "learning_rate": 5e-5, "init": f"{out}/pretrain"}

train("video-speed", f"{splits}/trainlist01.txt", f"{out}/pretrain", **pretraining, **shared)
accuracies = []
for split in (1, 2, 3):
    run = f"{out}/split{split}"
    train("video-supervised", f"{splits}/trainlist0{split}.txt", run, **tuning, **shared)
    test = f"{splits}/testlist0{split}.txt"
    accuracies.append(evaluate(run, test, f"{run}-scores", image_root=videos)["accuracy"])
    print(f"split {split}: {accuracies[-1]:.3f}")
print(f"mean: {sum(accuracies) / 3:.3f}")
