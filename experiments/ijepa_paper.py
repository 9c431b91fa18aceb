"""I-JEPA with ViT-Tiny on CIFAR-10, for 600 epochs, with the paper's optimizer and masking.

    python experiments/ijepa_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import VIT_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "ijepa",
    __doc__,
    VIT_ON_CIFAR,
    epochs=600,
    batch_size=2048,
    learning_rate=1e-3,
    beta2=0.999,
    warmup=0.025,
    weight_decay=0.04 * 1e-3,  # AdamW's 0.04; ours is not multiplied by the rate
    min_crop_area=0.3,
    mirror=False,
    mask_ratio=0.75,  # The paper's contexts hold a quarter of the patches on average.
    predictor_depth=6,
    predictor_width=0.5,
    teacher_momentum=0.996,
)
