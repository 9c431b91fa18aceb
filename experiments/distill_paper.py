"""A ResNet-18 learns the features of DINOv2-base at 224 px, for 300 epochs.

    python experiments/distill_paper.py TRAIN_DATA TEST_DATA OUT

NOT REPRODUCED: it needs a GPU, and has not been run to its end. No published figure applies,
because the papers' teachers see every view, and this one sees each image once.
"""

from _base import pretrain_and_probe

pretrain_and_probe(
    "distill",
    __doc__,
    folder="student",
    teacher="facebook/dinov2-base",
    model="resnet18",
    image_size=224,
    epochs=300,
    batch_size=256,
    optimizer="adam",
    learning_rate=2e-3,
    momentum=0.9,
    weight_decay=1e-4,
)
