"""VICReg with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/vicreg_paper.py TRAIN_DATA TEST_DATA OUT

Aim for solo-learn's published linear accuracy of 92.1%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end. Use lossless images; JPEG files score lower.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "vicreg",
    __doc__,
    RESNET18_ON_CIFAR,
    min_crop_area=0.2,
    learning_rate=0.3,
    weight_decay=1e-4,
    solarize=0.1,
    projector=[2048, 2048, 2048],
    invariance_weight=25,
    variance_weight=50,  # the paper's 25 weighs the sum over two views, and this their mean
)
