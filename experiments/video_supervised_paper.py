"""The paper's baseline on UCF101: C3D from scratch, on each of the three splits.

    python experiments/video_supervised_paper.py VIDEOS SPLITS OUT

VIDEOS holds a folder per class, and SPLITS the lists trainlist01.txt and so on. It needs a GPU,
and has not been run to its end: there is no figure to expect yet.
"""

from _base import C3D_FINE_TUNING, train_on_ucf_splits

train_on_ucf_splits(__doc__, C3D_FINE_TUNING)
