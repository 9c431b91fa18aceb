"""AlexNet on the labels of STL-10 (96 px), with the spot-artifacts paper's fine-tuning settings.

    python experiments/supervised_paper.py TRAIN_DATA TEST_DATA OUT

It has the network, head, training and test crop of spot_artifacts_paper.py, whose baseline it is.
It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train(
    "supervised",
    train_data,
    f"{out}/run",
    model="alexnet-lrn",
    head="flatten",
    image_size=96,
    epochs=400,
    batch_size=128,
    min_crop_area=0.333,
    test_crop=0.85,
    learning_rate=1e-3,
    schedule="linear",
    warmup=0,
    momentum=0.5,
    epsilon=1e-5,
    weight_decay=5e-5,
    decay_kind="loss",
    bias_gradient=2,
)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}")
