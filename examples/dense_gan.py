"""A GAN of your own. With `latent_size` and `generate`, its runs serve sample, score and export.

cd examples
ssl-trainers train dense_gan.DenseGAN --data PHOTOS --out runs/dense-gan --minutes 2
ssl-trainers sample runs/dense-gan --count 64 --out samples
"""

import math

import keras
from keras.layers import Dense, Flatten, Reshape

from ssl_trainers import (
    Config,
    Montage,
    Outcome,
    SampleQuality,
    Trainer,
    discriminator_losses,
    generator_loss,
)


class DenseGAN(Trainer[Config]):
    """Generate images with one hidden layer, against a discriminator that has one too."""

    latent_size = 32
    learns_features = False

    def build_model(self):
        shape = self.data.height, self.data.width, self.data.channels
        hidden, pixels = Dense(256, "relu"), Dense(math.prod(shape), "tanh")
        self.generator = keras.Sequential(
            [keras.Input((self.latent_size,)), hidden, pixels, Reshape(shape)], name="generator"
        )
        self.discriminator = keras.Sequential(
            [keras.Input(shape), Flatten(), Dense(256, "leaky_relu"), Dense(1)],
            name="discriminator",
        )
        return [self.main_part(net.name, net) for net in (self.generator, self.discriminator)]

    def generate(self, latents, training=False):
        return self.generator(latents, training=training)

    def compute_losses(self, batch):
        fakes = self.generate(batch.random.normal((self.latent_size,)), training=True)
        on_real, on_fake = self.discriminator(batch.images), self.discriminator(fakes)
        losses = {
            "discriminator": sum(discriminator_losses(on_real, on_fake, "non-saturating")),
            "generator": generator_loss(on_fake, "non-saturating"),
        }
        return Outcome(losses, images={"imgs/fake": Montage(fakes)})

    def evaluators(self):
        return [SampleQuality()]
