"""The Projected GAN paper's recipe for a small set at 256 px: 10 million images seen.

    python experiments/projected_gan_paper.py TRAIN_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet. The paper looks
through EfficientNet-Lite1, for which ResNet-50 stands here. As there, the samples are scored
against the training images.
"""

import sys

from ssl_trainers import score, train

if len(sys.argv) != 3:
    sys.exit(__doc__)
train_data, out = sys.argv[1:]

train(
    "projected-gan",
    train_data,
    f"{out}/run",
    init="timm/resnet50.a1_in1k",
    image_size=256,
    generator_width=1,
    discriminator_width=1,
    latent_size=256,
    steps=156_250,
    batch_size=64,
    learning_rate=2e-4,
    schedule="constant",
    mirror=True,
)
results = score(train_data, f"{out}/run", f"{out}/scores", extractor="dinov2", count=50_000)
print("Fréchet distance {fid:.0f}, recall {recall:.2f}, by {extractor}".format(**results))
