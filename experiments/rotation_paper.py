"""Rotation at the scale of LCI's STL-10 recipe: its network, optimizer, length and probes.

    python experiments/rotation_paper.py UNLABELLED TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import pretrain_and_probe_layers

pretrain_and_probe_layers("rotation", __doc__, crop=64 / 96)
