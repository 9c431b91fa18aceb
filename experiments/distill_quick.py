"""5 minutes of learning from DINOv2, then a linear probe.

    python experiments/distill_quick.py TRAIN_DATA TEST_DATA OUT

On EuroSAT, expect the accuracy that docs/benchmarks.md lists for this student.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("distill", train_data, f"{out}/student", teacher="facebook/dinov2-small", minutes=5)
results = transfer(f"{out}/student", train_data, test_data, f"{out}/linear")
print(f"accuracy {results['accuracy']:.3f}, from a random start {results['baseline_accuracy']:.3f}")
