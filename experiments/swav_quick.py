"""5 minutes of swav, then a linear probe.

    python experiments/swav_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect a gain over a random start.
"""

from _base import pretrain_and_probe

pretrain_and_probe("swav", __doc__, minutes=5)
