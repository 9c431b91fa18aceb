"""The small Inception network on CIFAR-10 with 40% wrong labels, with bilevel and without.

    python experiments/bilevel_paper.py TRAIN_DATA TEST_DATA OUT

Not reproduced. The paper has 87.0 against 69.6, but for a pre-activation ResNet-18.
"""

from _base import arguments

from ssl_trainers import evaluate, train

train_data, test_data, out = arguments(3, __doc__)

for method, own in (("supervised", {}), ("bilevel", {"groups": 8, "loss_power": 0})):
    train(
        method,
        train_data,
        f"{out}/{method}",
        label_noise=0.4,
        model="inception-small",
        input_scaling="per-image",
        padded_crop=29,
        dropout=0.5,
        epochs=100,
        batch_size=64,
        batch_norm="tower",
        optimizer="momentum",
        learning_rate=0.1,
        warmup=0,
        schedule="staircase",
        lr_decay_factor=0.95,
        weight_decay=5e-4,
        decay_kind="gradient",
        **own,
    )
    results = evaluate(f"{out}/{method}", test_data, f"{out}/{method}-scores")
    print(f"{method}: accuracy {results['accuracy']:.3f}")
