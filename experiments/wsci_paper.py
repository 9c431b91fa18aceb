"""wsci as published: tf-slim's Inception-v3, raw features, and TensorFlow 1's Adam, epsilon 1.

    python experiments/wsci_paper.py TRAIN_DATA TEST_DATA ATTRIBUTES.txt INCEPTION_V3.ckpt OUT

It has not been run to its end: there is no figure to expect yet.
"""

from _base import arguments

from ssl_trainers import evaluate, train

train_data, test_data, attributes, inception, out = arguments(5, __doc__)

train(
    "wsci",
    train_data,
    f"{out}/run",
    init=inception,
    attributes=attributes,
    stretch=True,
    test_crop=0.875,
    normalise=False,
    kernel_deviation=1e-3,
    beta=1e-3,
    weight_gradient=True,
    epochs=100,
    batch_size=64,
    learning_rate=1e-3,
    epsilon=1,
    epsilon_hat=True,
    schedule="staircase",
    lr_decay_factor=0.94,
    lr_decay_epochs=2,
)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}")
