"""Barlow Twins with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/barlow_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "barlow",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=0.03,  # low, as the loss is a sum over 2,048 dimensions
    weight_decay=1e-3,
    solarize=0.1,
    projector=[2048, 2048, 2048],
    redundancy_weight=5e-3,
)
