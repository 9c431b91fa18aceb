"""3 minutes of the autoencoder at half width, then its error on other images.

    python experiments/autoencoder_quick.py TRAIN_DATA TEST_DATA OUT

Expect slightly blurred reconstructions in OUT/run/images.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("autoencoder", train_data, f"{out}/run", minutes=3, width=0.5)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"PSNR {results['psnr']:.1f} dB")
