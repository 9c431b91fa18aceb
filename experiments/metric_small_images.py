"""A two-dimensional embedding of MNIST, by random semi-hard triplets and ResNet-20.

    python experiments/metric_small_images.py DATA OUT

After each of 50 epochs of 800 steps, it saves, validates on a tenth of DATA, and draws the
embedding as `emb` in TensorBoard. Expect ten arcs of a circle. It has not been run to its end.
"""

import sys

from ssl_trainers import train

if len(sys.argv) != 3:
    sys.exit(__doc__)
data, out = sys.argv[1:]
EPOCH = 800

train(
    "metric",
    data,
    out,
    model="resnet20",
    loss="random_semi_hard",
    embedding_dim=2,
    batch_p=8,
    batch_k=16,
    grid=1,
    warp=0,
    invent="none",
    steps=50 * EPOCH,
    optimizer="adam",
    learning_rate=1e-3,
    momentum=0.9,
    warmup=0,
    weight_decay=1e-4,
    decay_kind="loss",
    schedule="piecewise",
    lr_decay_steps=[30 * EPOCH, 40 * EPOCH, 45 * EPOCH],
    validation_share=0.1,
    validation_batches=100,
    monitor_every=EPOCH,
    checkpoint_every=EPOCH,
)
