"""5 minutes of bilevel, then a list of the labels that look wrong.

    python experiments/bilevel_quick.py TRAIN_DATA TEST_DATA OUT

docs/benchmarks.md has figures for small photographs with 40% wrong labels.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_data, test_data, out = sys.argv[1:]

train("bilevel", train_data, f"{out}/run", minutes=5)
results = evaluate(f"{out}/run", test_data, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}; check {out}/run/suspects.csv and suspects.png")
