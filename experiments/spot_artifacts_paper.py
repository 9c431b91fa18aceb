"""The spot-artifacts paper on STL-10 (96 px), then its linear head on the frozen conv5.

    python experiments/spot_artifacts_paper.py AUTOENCODER_RUN UNLABELLED TRAIN_DATA TEST_DATA OUT

AUTOENCODER_RUN comes from autoencoder_paper.py. It needs a GPU, and has not been run to its end:
there is no figure to expect yet. With one GPU, use towers=1 and accumulate=2.
"""

from _base import ARTIFACTS_PRETRAINING, ARTIFACTS_TRAINING, arguments, print_gain

from ssl_trainers import train, transfer

autoencoder, unlabelled, train_data, test_data, out = arguments(5, __doc__)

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
    **ARTIFACTS_PRETRAINING,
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
    training=[f"{name}={value}" for name, value in ARTIFACTS_TRAINING.items()],
)
print_gain(results)
