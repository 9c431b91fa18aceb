"""5 minutes of byol, then a linear probe.

    python experiments/byol_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect a gain over a random start. docs/benchmarks.md lists that of byol on convnet4.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("byol", train_data, f"{out}/pretrain", minutes=5)
results = transfer(f"{out}/pretrain", train_data, test_data, f"{out}/linear")
print(f"accuracy {results['accuracy']:.3f}, from a random start {results['baseline_accuracy']:.3f}")
