"""wsci on the frozen features of an ImageNet ResNet-18, then a list of images that look foreign.

    python experiments/wsci_quick.py TRAIN_DATA TEST_DATA OUT

docs/benchmarks.md has figures for photographs of flowers.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("wsci", train_data, f"{out}/run")
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}; check {out}/run/outliers.csv and outliers.png")
