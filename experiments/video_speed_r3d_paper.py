"""The paper's R3D-18 recipe on UCF101: pretraining, then fine-tuning on each of the three splits.

    python experiments/video_speed_r3d_paper.py VIDEOS SPLITS OUT

VIDEOS holds a folder per class, and SPLITS the lists trainlist01.txt and so on. Pretraining sees
the training videos of split 1, without labels; some are test videos of splits 2 and 3, so say so
when you report those. It needs a GPU, and has not been run to its end: there is no figure yet.
With one GPU, use towers=1 and accumulate=2.
"""

from _base import train_on_ucf_splits

shared = {"model": "r3d18", "image_size": 256, "crop": 0.5, "warmup": 0}
shared |= {"towers": 2, "batch_norm": "tower"}
pretraining = {"epochs": 200, "batch_size": 16, "learning_rate": 3e-4, "colour_jitter": True}
tuning = {"epochs": 150, "batch_size": 48, "learning_rate": 5e-5, "min_scale": 0.5}
train_on_ucf_splits(__doc__, shared | tuning, shared | pretraining)
