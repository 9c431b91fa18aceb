"""SimSiam with ResNet-18 on CIFAR-10, for 800 epochs of plain SGD.

    python experiments/simsiam_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import RESNET18_ON_CIFAR, pretrain_and_probe

pretrain_and_probe(
    "simsiam",
    __doc__,
    RESNET18_ON_CIFAR,
    epochs=800,
    batch_size=512,
    optimizer="momentum",
    learning_rate=0.06,  # 0.03 for each 256 images
    warmup=0,
    weight_decay=5e-4,
    decay_filter=["*"],  # batch norm's scales and offsets too
    min_crop_area=0.2,
    projector=[2048, 2048],
    predictor_units=512,
    predictor_speed=1,
)
