"""TriNet on Market-1501, or one of its variants.

    python experiments/metric_paper.py TRAIN.csv QUERY.csv GALLERY.csv IMAGE_ROOT INIT OUT

INIT is tf-slim's resnet_v1_50.ckpt, as in the paper, or a name such as timm/resnet50.a1_in1k. Aim
for the published mAP of 69.14% and rank-1 of 84.92%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end.

A variant may follow OUT. No figure is known for these:

    reconstruction      also decode the image from its embedding, at three sizes
    switch              batch_hard for 3,000 steps, then batch_soft
    multi-branch        fuse an embedding from each of the four stages
    pose JSON MASKS     also predict the keypoints of JSON and the masks in the folder MASKS
    hard-pool FILE.h5   heavy augmentation, and batches of look-alikes by embed's file of TRAIN.csv
"""

import sys

from ssl_trainers import embed, rank, train

TRINET = {
    "image_size": (256, 128),
    "head": "fc1024",
    "grid": 1,
    "invent": "none",
    "batch_p": 18,
    "batch_k": 4,
    "loss": "batch_hard",
    "flip_augment": True,
    "crop_augment": True,
    "steps": 25_000,
    "optimizer": "adam",
    "learning_rate": 3e-4,
    "momentum": 0.9,
    "warmup": 0,
    "weight_decay": 0,
    "schedule": "exponential",
    "decay_start_iteration": 15_000,
    "checkpoint_every": 1000,
}
STAIRS = {"schedule": "staircase", "lr_decay_factor": 0.5, "lr_decay_steps": 2000}
VARIANTS = {  # the settings, and those that the further arguments give
    "trinet": ({}, []),
    "reconstruction": ({"reconstruction": 1}, []),
    "switch": ({"later_loss": "batch_soft", "switch_at": 3000}, []),
    "multi-branch": ({"multi_branch": True, "epsilon": 1e-3, **STAIRS}, []),
    "pose": ({}, ["keypoints", "masks"]),
    "hard-pool": ({"hard_pool_size": 50, "augment": True}, ["train_embeddings"]),
}

name, *paths = sys.argv[7:] or ["trinet"]
if len(sys.argv) < 7 or name not in VARIANTS or len(paths) != len(VARIANTS[name][1]):
    sys.exit(__doc__)
train_data, query, gallery, root, init, out = sys.argv[1:7]
changes, path_settings = VARIANTS[name]
settings = TRINET | changes | dict(zip(path_settings, paths, strict=True))

train("metric", train_data, f"{out}/run", image_root=root, init=init, **settings)
crops = None if settings.get("augment") else "five"
views = {"flip_augment": True, "crop_augment": crops, "aggregator": "mean"}
files = [f"{out}/{name}.h5" for name in ("query", "gallery")]
for data, file in zip((query, gallery), files, strict=True):
    embed(f"{out}/run", data, file, image_root=root, **views)
results = rank(*files, f"{out}/ranking", excluder="market1501", use_market_ap=True)
print(f"mAP {results['mAP']:.3f}, rank-1 {results['CMC'][0]:.3f}")
