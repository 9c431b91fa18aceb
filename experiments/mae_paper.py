"""MAE with ViT-Tiny on CIFAR-10, for 1,600 epochs, with the paper's optimizer and masking.

    python experiments/mae_paper.py TRAIN_DATA TEST_DATA OUT

A ResNet cannot skip patches, and the paper has no figure for CIFAR-10 to aim for. NOT REPRODUCED:
it needs a GPU, and has not been run to its end.
"""

from _base import VIT_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "mae",
    __doc__,
    VIT_ON_CIFAR,
    epochs=1600,
    batch_size=1024,
    learning_rate=6e-4,  # 1.5e-4 for each 256 images
    warmup=0.025,
    weight_decay=0.05 * 6e-4,  # AdamW's 0.05; ours is not multiplied by the rate
    min_crop_area=0.2,
    decoder_depth=4,
    decoder_width=1,
)
