"""5 minutes of simclr, then a linear probe.

    python experiments/simclr_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect a gain over a random start. docs/benchmarks.md lists that of simclr on convnet4.
"""

from _base import pretrain_and_probe

pretrain_and_probe("simclr", __doc__, minutes=5)
