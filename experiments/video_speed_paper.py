"""The paper's C3D recipe on UCF101: pretraining, then fine-tuning on each of the three splits.

    python experiments/video_speed_paper.py VIDEOS SPLITS OUT

VIDEOS holds a folder per class, and SPLITS the lists trainlist01.txt and so on. Pretraining sees
the training videos of split 1, without labels; some are test videos of splits 2 and 3, so say so
when you report those. It needs a GPU, and has not been run to its end: there is no figure yet.
For R(2+1)D, use model="r2plus1d18".
"""

from _base import C3D_FINE_TUNING, C3D_ON_UCF, train_on_ucf_splits

pretraining = C3D_ON_UCF | {"epochs": 100, "batch_size": 6, "learning_rate": 3e-4}
train_on_ucf_splits(__doc__, C3D_FINE_TUNING, pretraining)
