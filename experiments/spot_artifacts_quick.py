"""1,200 steps of a small autoencoder, 4 minutes of spot-artifacts, then a linear probe.

    python experiments/spot_artifacts_quick.py TRAIN_DATA TEST_DATA OUT

On CIFAR-10, expect the gain over a random start that docs/benchmarks.md lists for spot-artifacts.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("autoencoder", train_data, f"{out}/autoencoder", steps=1200, width=0.25)
train("spot-artifacts", train_data, f"{out}/pretrain", init=f"{out}/autoencoder", minutes=4)
results = transfer(f"{out}/pretrain", train_data, test_data, f"{out}/linear")
print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))
