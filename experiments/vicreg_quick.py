"""4 minutes of vicreg, then a linear probe.

    python experiments/vicreg_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect the gain over a random start that docs/benchmarks.md lists for vicreg.
"""

from _base import pretrain_and_probe

pretrain_and_probe("vicreg", __doc__, minutes=4)
