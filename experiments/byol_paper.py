"""BYOL with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/byol_paper.py TRAIN_DATA TEST_DATA OUT

Aim for solo-learn's published linear accuracy of 92.6%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end. Use lossless images; JPEG files score lower.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "byol",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=1.0,
    weight_decay=1e-5,
    solarize=0.1,
    projector=[4096, 256],
    predictor_units=4096,
    predictor_speed=1,
    teacher_momentum=0.99,
)
