"""5 minutes of rotation without labels, then fine-tuning on 100 labels per class.

    python experiments/pretrain_then_finetune.py TRAIN_DATA TEST_DATA OUT

OUT/classifier is itself a run, for `evaluate` and `embed`. Expect both accuracies to be printed
after about a quarter of an hour on two cores.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("rotation", train_data, f"{out}/pretrain", minutes=5)
results = transfer(
    f"{out}/pretrain",
    train_data,
    test_data,
    f"{out}/classifier",
    mode="finetune",
    labels_per_class=100,
)
print(f"accuracy {results['accuracy']:.3f}, from a random start {results['baseline_accuracy']:.3f}")
