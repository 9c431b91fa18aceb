"""2 minutes of a video classifier from scratch, then its accuracy on other videos.

    python experiments/video_supervised_quick.py TRAIN_VIDEOS TEST_VIDEOS OUT

Expect about the from-scratch accuracy in docs/benchmarks.md, and OUT/scores/confusion.png.
"""

import sys

from ssl_trainers import evaluate, train

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_videos, test_videos, out = sys.argv[1:]

train("video-supervised", train_videos, f"{out}/run", minutes=2)
results = evaluate(f"{out}/run", test_videos, f"{out}/scores")
print(f"accuracy {results['accuracy']:.3f}")
