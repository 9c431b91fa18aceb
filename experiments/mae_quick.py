"""5 minutes of mae, then a linear probe.

    python experiments/mae_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect the gain over a random start that docs/benchmarks.md lists for mae.
"""

from _base import pretrain_and_probe

pretrain_and_probe("mae", __doc__, minutes=5)
