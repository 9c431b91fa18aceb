"""10 minutes of lci, then a linear probe.

    python experiments/lci_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect the gain over a random start that docs/benchmarks.md lists for lci.
"""

from _base import pretrain_and_probe

pretrain_and_probe("lci", __doc__, minutes=10)
