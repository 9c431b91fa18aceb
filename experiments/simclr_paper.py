"""SimCLR with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/simclr_paper.py TRAIN_DATA TEST_DATA OUT

Aim for solo-learn's published linear accuracy of 90.7%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end. Use lossless images; JPEG files score lower.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "simclr",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=0.4,
    weight_decay=1e-4,
    colour_strength=1,
    projector=[2048, 256],
    temperature=0.2,
)
