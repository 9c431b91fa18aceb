"""The autoencoder of the spot-artifacts paper on STL-10 (96 px): two towers of 128 images.

    python experiments/autoencoder_paper.py UNLABELLED TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
With one GPU, use towers=1 and accumulate=2.
"""

from _base import ARTIFACTS_PRETRAINING, arguments

from ssl_trainers import evaluate, train

unlabelled, test_data, out = arguments(3, __doc__)

train(
    "autoencoder",
    unlabelled,
    f"{out}/run",
    model="encoder5",
    decoder="bilinear",
    image_size=96,
    **ARTIFACTS_PRETRAINING,
)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"PSNR {results['psnr']:.1f} dB")
