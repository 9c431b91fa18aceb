"""The autoencoder of the spot-artifacts paper on STL-10 (96 px): two towers of 128 images.

    python experiments/autoencoder_paper.py UNLABELLED TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
With one GPU, use towers=1 and accumulate=2.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
unlabelled, test_data, out = sys.argv[1:]

train(
    "autoencoder",
    unlabelled,
    f"{out}/run",
    model="encoder5",
    decoder="bilinear",
    image_size=96,
    min_crop_area=0.333,
    colour_jitter=True,
    epochs=500,
    batch_size=256,
    towers=2,
    batch_norm="tower",
    optimizer="adam",
    learning_rate=3e-4,
    schedule="linear",
    warmup=0,
    momentum=0.5,
    epsilon=1e-5,
    weight_decay=5e-5,
    decay_kind="loss",
    bias_gradient=2,
)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"PSNR {results['psnr']:.1f} dB")
