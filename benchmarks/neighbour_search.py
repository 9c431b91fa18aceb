"""The audit's searches for outliers and doubtful labels, over many embeddings.

python benchmarks/neighbour_search.py [--count 200000]

The embeddings are synthetic: 100 overlapping classes, with variances that fall as those of real
features do. Exact search by NumPy is timed on a few queries, and tells the recall.
"""

import argparse
import resource
import time

import numpy as np

from ssl_trainers.evaluation.curation.descriptions import Description, half_whitened
from ssl_trainers.evaluation.curation.suspects import label_doubts, outlier_scores
from ssl_trainers.utils.neighbours import NeighbourIndex

CLASSES, WIDTH, QUERIES, NEIGHBOURS = 100, 256, 200, 10
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=200_000)
count = parser.parse_args().count

random = np.random.default_rng(0)
classes = random.integers(CLASSES, size=count)
vectors = random.standard_normal((count, WIDTH), np.float32)
vectors += 0.7 * random.standard_normal((CLASSES, WIDTH), np.float32)[classes]
vectors *= np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5
is_wrong = random.random(count) < 0.1
labels = np.where(is_wrong, classes + random.integers(1, CLASSES, count), classes) % CLASSES

start = time.perf_counter()
outlier_scores(Description(vectors, np.ones(count, np.float32), None))
scores = label_doubts(vectors, labels).scores
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"both searches: {seconds:.0f} s and {peak * 1024 / 1e9:.2f} GB; the goal is 120 s and 2 GB")
print(f"{is_wrong[scores > 0].mean():.3f} of {(scores > 0).sum():,} doubted labels are wrong")

points, start = half_whitened(vectors), time.perf_counter()
exact = np.argpartition(points[:QUERIES] @ points.T, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:]
print(f"one exact search would take {(time.perf_counter() - start) * count / QUERIES:.0f} s")
found = NeighbourIndex(points).search(points[:QUERIES], NEIGHBOURS)[0]
recall = np.mean([np.isin(*pair) for pair in zip(exact, found, strict=True)])
print(f"the index finds {recall:.3f} of the {NEIGHBOURS} nearest")
