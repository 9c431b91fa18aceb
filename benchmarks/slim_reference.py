"""The tf-slim side of import_check.py: checkpoints of slim's networks, and their features.

python benchmarks/slim_reference.py FOLDER [--stored tests/stored/slim.npz]

It needs tf-slim and tf-keras, and a process of its own. The tf-slim package has no MobileNet, so
that one is stacked here from slim's layers, under the names of the published checkpoints.
"""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path

import numpy as np
from slim_weights import seeded_images, seeded_variable

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
for part in ("", ".base", ".core", ".convolutional", ".normalization", ".pooling"):
    moved = importlib.import_module(f"tf_keras.src.legacy_tf_layers{part}")
    sys.modules[f"tf_keras.legacy_tf_layers{part}"] = moved
tf = importlib.import_module("tensorflow.compat.v1")
slim = importlib.import_module("tf_slim")
resnet_v1 = importlib.import_module("tf_slim.nets.resnet_v1")
inception_v3 = importlib.import_module("tf_slim.nets.inception_v3")

MOBILENET = [64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]


def network(name: str, pixels, width: float):
    """Its last map."""
    if name.startswith("resnet"):
        x = pixels - np.float32([123.68, 116.78, 103.94])
        with slim.arg_scope(resnet_v1.resnet_arg_scope()):
            return getattr(resnet_v1, name)(x, is_training=False, global_pool=False)[0]
    x = pixels / 127.5 - 1
    with slim.arg_scope([slim.batch_norm], is_training=False):
        if name == "InceptionV3":
            with slim.arg_scope(inception_v3.inception_v3_arg_scope()):
                return inception_v3.inception_v3_base(x, min_depth=2, depth_multiplier=width)[0]
        norm = {"normalizer_fn": slim.batch_norm, "normalizer_params": {"scale": True}}
        layers = slim.arg_scope(
            [slim.conv2d, slim.separable_conv2d], activation_fn=tf.nn.relu6, **norm
        )
        with tf.variable_scope(name), layers:
            x = slim.conv2d(x, int(32 * width), 3, 2, scope="Conv2d_0")
            for n, channels in enumerate(MOBILENET, 1):
                stride = 2 if n in (2, 4, 6, 12) else 1
                x = slim.separable_conv2d(x, None, 3, 1, stride, scope=f"Conv2d_{n}_depthwise")
                x = slim.conv2d(x, int(channels * width), 1, scope=f"Conv2d_{n}_pointwise")
        return x


def run(name: str, size: tuple[int, int], width: float, prefix: Path, version: int) -> dict:
    images = seeded_images(*size)
    with tf.Graph().as_default(), tf.Session() as session:
        features = tf.reduce_mean(network(name, tf.constant(images, tf.float32), width), (1, 2))
        variables = tf.global_variables()
        shapes = {variable.op.name: variable.shape.as_list() for variable in variables}
        values = {
            v.initializer.inputs[1]: seeded_variable(v.op.name, v.shape.as_list())
            for v in variables
        }
        session.run([variable.initializer for variable in variables], values)
        tf.train.Saver(write_version=version).save(session, str(prefix), write_meta_graph=False)
        return {"shapes": json.dumps(shapes), "size": size, "features": session.run(features)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stored", help="also write the small forms that the tests use")
    args = parser.parse_args()
    tf.disable_eager_execution()
    sizes = {"resnet_v1_50": (256, 128), "resnet_v1_101": (225, 97)}
    for name, size in (sizes | {"MobilenetV1": (224, 224), "InceptionV3": (299, 299)}).items():
        version = 1 if name == "resnet_v1_50" else 2  # as it was published
        found = run(name, size, 1, args.folder / f"{name}.ckpt", version)
        np.savez(
            args.folder / f"{name}.npz", images=seeded_images(*size), features=found["features"]
        )
    if args.stored:
        small = {"resnet_v1_50": (64, 33), "MobilenetV1": (64, 33), "InceptionV3": (107, 75)}
        results = {n: run(n, size, 0.25, args.folder / "small", 2) for n, size in small.items()}
        entries = {f"{n}/{key}": v for n, found in results.items() for key, v in found.items()}
        np.savez_compressed(args.stored, **entries)
