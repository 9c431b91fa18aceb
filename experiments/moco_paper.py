"""MoCo v3 with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/moco_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "moco",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=0.3,
    weight_decay=1e-6,
    min_crop_area=0.2,
    solarize=0.1,
    projector=[4096, 256],
    predictor_units=4096,
    predictor_speed=1,
    temperature=0.2,
    teacher_momentum=0.99,
)
