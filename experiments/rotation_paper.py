"""Rotation at the scale of LCI's STL-10 recipe: its network, optimizer, length and probes.

    python experiments/rotation_paper.py UNLABELLED TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 5:
    sys.exit(__doc__)
unlabelled, train_data, test_data, out = sys.argv[1:]

train(
    "rotation",
    unlabelled,
    f"{out}/pretrain",
    model="alexnet",
    image_size=96,
    crop=64 / 96,
    epochs=200,
    batch_size=64,
    learning_rate=3e-4,
    warmup=0,
    momentum=0.5,
    beta2=0.99,
    weight_decay=1e-4,
)
results = transfer(
    f"{out}/pretrain",
    train_data,
    test_data,
    f"{out}/probes",
    augment=True,
    layers=["conv1", "conv2", "conv3", "conv4", "conv5"],
    crop=64 / 96,
    epochs=900,
    learning_rates=[0.1],
)
print(results["layer_accuracy"], "from a random start:", results["baseline_layer_accuracy"])
