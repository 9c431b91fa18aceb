"""The time and memory that the audit takes to doubt labels by their neighbours, in a large set.

python benchmarks/large_search.py [--count 200000]

The embeddings are drawn around 1,000 centres, and have the width of DINOv2-small's.
"""

import argparse
import resource
import time

import numpy as np

from ssl_trainers.evaluation.curation.suspects import label_doubts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=200_000)
args = parser.parse_args()
random = np.random.default_rng(0)
centres = random.integers(1000, size=args.count)
vectors = random.standard_normal((args.count, 384), np.float32)
vectors += random.standard_normal((1000, 384), np.float32)[centres]
is_wrong = random.random(args.count) < 0.1
labels = (centres + is_wrong * random.integers(1, 100, args.count)) % 100

start = time.perf_counter()
is_doubted = label_doubts(vectors, labels).scores > 0
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(f"{seconds:.0f} s, {peak:.2f} GB; {is_wrong[is_doubted].mean():.3f} of the doubts are right")
