"""MAE with ViT-Tiny on CIFAR-10, for 1,600 epochs, with the paper's optimizer and masking.

    python experiments/mae_paper.py TRAIN_DATA TEST_DATA OUT

A ResNet cannot skip patches, and the paper has no figure for CIFAR-10 to aim for. NOT REPRODUCED:
it needs a GPU, and has not been run to its end.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train(
    "mae",
    train_data,
    f"{out}/pretrain",
    model="vit12",
    vit_patch=2,
    epochs=1600,
    batch_size=1024,
    optimizer="adam",
    learning_rate=6e-4,  # 1.5e-4 for each 256 images
    momentum=0.9,
    warmup=0.025,
    weight_decay=0.05 * 6e-4,  # AdamW's 0.05; ours is not multiplied by the rate
    min_crop_area=0.2,
    decoder_depth=4,
    decoder_width=1,
)
results = transfer(f"{out}/pretrain", train_data, test_data, f"{out}/linear")
print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))
