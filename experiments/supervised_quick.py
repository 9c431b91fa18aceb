"""3 minutes of supervised training: the reference that uses every label.

    python experiments/supervised_quick.py TRAIN_DATA TEST_DATA OUT

Expect a higher accuracy than any linear probe reaches in that time.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("supervised", train_data, f"{out}/run", minutes=3)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}")
