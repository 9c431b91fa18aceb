"""The recipes in this folder share these settings and steps. This file is not a recipe itself."""

import sys

import ssl_trainers

# The joint-embedding methods on CIFAR-10.
RESNET18_ON_CIFAR = {
    "model": "resnet18",
    "epochs": 1000,
    "batch_size": 256,
    "optimizer": "larc",
    "schedule": "cosine",
    "momentum": 0.9,
    "warmup": 0.01,
    "decay_kind": "gradient",
    "views": 2,
    "view_scale": 1,
    "min_crop_area": 0.08,
}
# The masked methods on CIFAR-10: ViT-Tiny on a grid of 16x16 patches, with AdamW.
VIT_ON_CIFAR = {"model": "vit12", "vit_patch": 2, "optimizer": "adam", "momentum": 0.9}

# Every network of the spot-artifacts paper learns with these.
ARTIFACTS_TRAINING = {
    "min_crop_area": 0.333,
    "schedule": "linear",
    "warmup": 0,
    "momentum": 0.5,
    "epsilon": 1e-5,
    "weight_decay": 5e-5,
    "decay_kind": "loss",
    "bias_gradient": 2,
}
ARTIFACTS_PRETRAINING = ARTIFACTS_TRAINING | {
    "colour_jitter": True,
    "epochs": 500,
    "batch_size": 256,
    "towers": 2,
    "batch_norm": "tower",
    "optimizer": "adam",
    "learning_rate": 3e-4,
}

# The LCI paper's pretraining on STL-10.
ALEXNET_ON_STL = {
    "model": "alexnet",
    "image_size": 96,
    "epochs": 200,
    "batch_size": 64,
    "learning_rate": 3e-4,
    "warmup": 0,
    "momentum": 0.5,
    "beta2": 0.99,
    "weight_decay": 1e-4,
}

C3D_ON_UCF = {"model": "c3d", "image_size": (128, 171), "crop": 0.875, "warmup": 0}
C3D_FINE_TUNING = C3D_ON_UCF | {"epochs": 75, "batch_size": 24, "learning_rate": 5e-5}


def arguments(count, usage):
    """Return the script's arguments, or exit with its `usage` if there are not `count` of them."""
    if len(sys.argv) != 1 + count:
        sys.exit(usage)
    return sys.argv[1:]


def print_gain(results):
    print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))


def pretrain_and_probe(method, usage, shared=None, *, folder="pretrain", **own):
    """Run a script that takes TRAIN_DATA TEST_DATA OUT. Its `own` settings override `shared`."""
    train_data, test_data, out = arguments(3, usage)
    ssl_trainers.train(method, train_data, f"{out}/{folder}", **(shared or {}) | own)
    print_gain(ssl_trainers.transfer(f"{out}/{folder}", train_data, test_data, f"{out}/linear"))


def pretrain_and_probe_layers(method, usage, **own):
    """Run a script that takes UNLABELLED TRAIN_DATA TEST_DATA OUT, with the LCI paper's probes."""
    unlabelled, train_data, test_data, out = arguments(4, usage)
    ssl_trainers.train(method, unlabelled, f"{out}/pretrain", **ALEXNET_ON_STL | own)
    results = ssl_trainers.transfer(
        f"{out}/pretrain",
        train_data,
        test_data,
        f"{out}/probes",
        augment=True,
        layers=["conv1", "conv2", "conv3", "conv4", "conv5"],
        crop=64 / 96,
        epochs=900,
        learning_rates=[0.1],
    )
    print(results["layer_accuracy"], "from a random start:", results["baseline_layer_accuracy"])


def train_on_ucf_splits(usage, tuning, pretraining=None):
    """Run a script that takes VIDEOS SPLITS OUT: a classifier for each split, after pretraining."""
    videos, splits, out = arguments(3, usage)
    if pretraining:
        first, run = f"{splits}/trainlist01.txt", f"{out}/pretrain"
        ssl_trainers.train("video-speed", first, run, image_root=videos, **pretraining)
        tuning = tuning | {"init": run}
    accuracies = []
    for split in (1, 2, 3):
        run = f"{out}/split{split}"
        training, test = (f"{splits}/{name}list0{split}.txt" for name in ("train", "test"))
        ssl_trainers.train("video-supervised", training, run, image_root=videos, **tuning)
        results = ssl_trainers.evaluate(run, test, f"{run}-scores", image_root=videos)
        accuracies.append(results["accuracy"])
        print(f"split {split}: {accuracies[-1]:.3f}")
    print(f"mean: {sum(accuracies) / 3:.3f}")
