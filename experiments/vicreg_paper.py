"""VICReg with ResNet-18 on CIFAR-10, for 1,000 epochs.

    python experiments/vicreg_paper.py TRAIN_DATA TEST_DATA OUT

Aim for solo-learn's published linear accuracy of 92.1%. NOT REPRODUCED: it needs a GPU, and has not
been run to its end. Use lossless images; JPEG files score lower.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train(
    "vicreg",
    train_data,
    f"{out}/pretrain",
    model="resnet18",
    epochs=1000,
    batch_size=256,
    optimizer="larc",
    momentum=0.9,
    warmup=0.01,
    decay_kind="gradient",
    views=2,
    view_scale=1,
    min_crop_area=0.2,
    learning_rate=0.3,
    weight_decay=1e-4,
    solarize=0.1,
    projector=[2048, 2048, 2048],
    invariance_weight=25,
    variance_weight=50,  # the paper's 25 weighs the sum over two views, and this their mean
)
results = transfer(f"{out}/pretrain", train_data, test_data, f"{out}/linear")
print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))
