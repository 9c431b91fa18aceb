"""AlexNet on the labels of STL-10 (96 px), with the spot-artifacts paper's fine-tuning settings.

    python experiments/supervised_paper.py TRAIN_DATA TEST_DATA OUT

It has the network, head, training and test crop of spot_artifacts_paper.py, whose baseline it is.
It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import ARTIFACTS_TRAINING, arguments

from ssl_trainers import evaluate, train

train_data, test_data, out = arguments(3, __doc__)

train(
    "supervised",
    train_data,
    f"{out}/run",
    model="alexnet-lrn",
    head="flatten",
    image_size=96,
    epochs=400,
    batch_size=128,
    test_crop=0.85,
    learning_rate=1e-3,
    **ARTIFACTS_TRAINING,
)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}")
