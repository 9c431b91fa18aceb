"""DINO with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/dino_paper.py TRAIN_DATA TEST_DATA OUT

Aim for solo-learn's published linear accuracy of 89.5%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end. Use lossless images; JPEG files score lower.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "dino",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=0.3,
    weight_decay=1e-6,
    solarize=0.1,
    projector=[2048, 2048, 256],
    prototypes=4096,
    student_temperature=0.1,
    teacher_temperature=0.07,
    teacher_momentum=0.9995,
    centre_momentum=0.9,
)
