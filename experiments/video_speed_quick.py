"""10 minutes of video-speed, its accuracy on other videos, then kNN and retrieval.

    python experiments/video_speed_quick.py TRAIN_VIDEOS TEST_VIDEOS OUT

On the Weizmann actions, expect the accuracy that docs/benchmarks.md lists; chance is 0.25.
"""

import sys

from ssl_trainers import evaluate, train, transfer

if len(sys.argv) != 4:
    sys.exit(__doc__)
train_videos, test_videos, out = sys.argv[1:]

train("video-speed", train_videos, f"{out}/pretrain", minutes=10)
results = evaluate(f"{out}/pretrain", test_videos, f"{out}/scores")
print("transformations {accuracy:.3f}, speed {speed_accuracy:.3f}".format(**results))
results = transfer(f"{out}/pretrain", train_videos, test_videos, f"{out}/knn", mode="knn")
print("accuracy {accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**results))
