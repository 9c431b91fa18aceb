"""SwAV with ResNet-18 on CIFAR-10, for 1,000 epochs, with a queue and no local views.

    python experiments/swav_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "swav",
    __doc__,
    RESNET18_ON_CIFAR,
    learning_rate=0.6,
    weight_decay=1e-6,
    colour_strength=1,
    projector=[2048, 128],
    prototypes=3000,
    temperature=0.1,
    sinkhorn_epsilon=0.05,
    freeze_prototypes=0.002,  # two epochs
    queue=3840,
    queue_start=0.05,
)
