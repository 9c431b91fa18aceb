"""The baseline of the DFGAN paper on CIFAR-10: 100,000 iterations of a full-width DCGAN.

    python experiments/gan_paper.py TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet. For SN-GAN, use
model="sngan" and learning_rate=2e-4. Published scores compare only with the classic Inception
weights as the extractor; docs/generation.md says how to give them.
"""

import sys

from ssl_trainers import score, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train(
    "gan",
    train_data,
    f"{out}/run",
    image_size=32,
    width=1,
    steps=100_000,
    batch_size=64,
    loss="non-saturating",
    learning_rate=1e-4,
    momentum=0.5,
    beta2=0.999,
    augment=False,
)
results = score(test_data, f"{out}/run", f"{out}/scores", count=10_000)
print("FID {fid:.1f}, Inception score {inception_score:.2f}, by {extractor}".format(**results))
