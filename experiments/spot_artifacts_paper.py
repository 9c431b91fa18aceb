"""The spot-artifacts paper on STL-10 (96 px), then its linear head on the frozen conv5.

    python experiments/spot_artifacts_paper.py AUTOENCODER_RUN UNLABELLED TRAIN_DATA TEST_DATA OUT

AUTOENCODER_RUN comes from autoencoder_paper.py. It needs a GPU, and has not been run to its end:
there is no figure to expect yet. With one GPU, use towers=1 and accumulate=2.
"""

import sys

from ssl_trainers import train, transfer

if len(sys.argv) != 6:
    sys.exit(__doc__)
autoencoder, unlabelled, train_data, test_data, out = sys.argv[1:]

train(
    "spot-artifacts",
    unlabelled,
    f"{out}/pretrain",
    init=autoencoder,
    model="alexnet-lrn",
    damage="mean",
    repair="paper",
    pairs=True,
    head="dense",
    head_units=4096,
    mask_weight=0.1,
    min_crop_area=0.333,
    colour_jitter=True,
    epochs=500,
    batch_size=256,
    towers=2,
    batch_norm="tower",
    optimizer="adam",
    learning_rate=3e-4,
    schedule="linear",
    warmup=0,
    momentum=0.5,
    epsilon=1e-5,
    weight_decay=5e-5,
    decay_kind="loss",
    bias_gradient=2,
)
results = transfer(
    f"{out}/pretrain",
    train_data,
    test_data,
    f"{out}/classifier",
    mode="finetune",
    train_layers=0,
    epochs=400,
    batch_size=128,
    learning_rates=[1e-3],
    crop=0.85,
    training=[
        "min_crop_area=0.333",
        "schedule=linear",
        "warmup=0",
        "momentum=0.5",
        "epsilon=1e-5",
        "weight_decay=5e-5",
        "decay_kind=loss",
        "bias_gradient=2",
    ],
)
print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))
