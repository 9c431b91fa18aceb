"""A GAN iteration beside the same networks under a stock Keras `train_step`.

python benchmarks/gan_speed.py TRAIN

The contenders take turns, as in step_speed.py.
"""

import argparse
import os
import tempfile
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from step_speed import IMAGES_PER_TURN, end_turn, ours, print_race, race

from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.trainers.gan.base import GANConfig

CONFIG = GANConfig()


def stock_networks(keras: Any) -> tuple[Any, Any]:
    layers, w = keras.layers, round(64 * CONFIG.width)
    generator = [keras.Input((CONFIG.latent_size,)), layers.Dense(4 * 4 * 8 * w, use_bias=False)]
    generator += [layers.Reshape((4, 4, 8 * w)), layers.BatchNormalization(), layers.ReLU()]
    for filters in (4 * w, 2 * w, w):
        up = layers.Conv2DTranspose(filters, 4, 2, "same", use_bias=False)
        generator += [up, layers.BatchNormalization(), layers.ReLU()]
    generator.append(layers.Conv2D(3, 3, padding="same", activation="tanh"))
    critic = [keras.Input((32, 32, 3)), layers.Conv2D(w, 3, padding="same"), layers.LeakyReLU(0.2)]
    for filters in (2 * w, 4 * w, 8 * w):
        down = layers.Conv2D(filters, 4, 2, "same", use_bias=False)
        critic += [down, layers.BatchNormalization(), layers.LeakyReLU(0.2)]
    critic += [layers.Flatten(), layers.Dense(1)]
    return keras.Sequential(generator), keras.Sequential(critic)


def stock_keras(data: str, onednn: bool, turns: Connection) -> None:
    """No weight average, no logging, and the images already scaled in memory."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if onednn:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    import keras
    import tensorflow as tf

    generator, critic = stock_networks(keras)
    updates = [(network, keras.optimizers.Adam(2e-4, 0.5)) for network in (critic, generator)]

    def loss_of(network: Any, x: Any) -> Any:
        fakes = generator(tf.random.normal((CONFIG.batch_size, CONFIG.latent_size)), training=True)
        on_fake = critic(fakes, training=True)
        if network is generator:
            return tf.reduce_mean(tf.nn.softplus(-on_fake))
        return tf.reduce_mean(tf.nn.softplus(on_fake) + tf.nn.softplus(-critic(x, training=True)))

    class GAN(keras.Model):
        def train_step(self, x: Any) -> dict[str, Any]:
            for network, optimizer in updates:
                with tf.GradientTape() as tape:
                    loss = loss_of(network, x)
                weights = network.trainable_weights
                optimizer.apply(tape.gradient(loss, weights), weights)
            return {"generator": loss}

    model = GAN()
    model.compile()
    x = open_images(data, (32, 32)).take(np.arange(IMAGES_PER_TURN)).astype(np.float32) / 127.5 - 1
    pause = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: end_turn(turns))
    turns.recv()
    model.fit(x, None, CONFIG.batch_size, epochs=10**6, verbose=0, callbacks=[pause])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    data = parser.parse_args().train
    open_images(data, (32, 32))
    with tempfile.TemporaryDirectory() as out:
        settings = {"batch_size": CONFIG.batch_size, "image_size": 32, "steps": 10**5}
        contenders = {
            "ssl-trainers": (ours, ("gan", data, out, settings | {"score_images": 0})),
            "stock Keras": (stock_keras, (data, False)),
            "stock Keras with oneDNN": (stock_keras, (data, True)),
        }
        print_race(race(contenders), CONFIG.batch_size)
