"""5 minutes of rotation, then a linear probe.

    python experiments/rotation_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect the gain over a random start that docs/benchmarks.md lists for rotation.
"""

from _base import pretrain_and_probe

pretrain_and_probe("rotation", __doc__, minutes=5)
