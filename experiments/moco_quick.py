"""5 minutes of moco, then a linear probe.

    python experiments/moco_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect a gain over a random start.
"""

from _base import pretrain_and_probe

pretrain_and_probe("moco", __doc__, minutes=5)
